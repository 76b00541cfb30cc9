//! The variables that follow a service from the user's shell into a supervisor, which would
//! otherwise start it with none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::paths::{self, Home};

pub type Variables = BTreeMap<String, String>;

const ALWAYS: &[&str] = &["PATH", "LANG", "TZ", "RUST_LOG", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// What providers, model downloads and traces read without being told to.
const DAEMON_PREFIXES: &[&str] = &[
    "AWS_",
    "HF_",
    "HUGGING_FACE_",
    "XDG_CACHE_HOME",
    "OLLAMA_MODELS",
    "GGML_",
    "CUDA_VISIBLE_DEVICES",
    "GOOGLE_CLOUD_",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "CLOUDSDK_CONFIG",
    "GCE_METADATA_HOST",
    "NO_GCE_CHECK",
    "OTEL_",
];

/// The part of this process's environment that the service `name` needs.
pub fn capture(home: &Home, name: &str) -> Variables {
    let texts: Vec<_> =
        settings(home, name).iter().flat_map(|path| paths::read_text(path)).collect();
    let referenced: BTreeSet<&str> = texts.iter().flat_map(|text| references(text)).collect();
    let needed = |variable: &str| {
        ALWAYS.contains(&variable)
            || referenced.contains(variable)
            || variable.starts_with("CRABTALK_")
            || variable.to_ascii_uppercase().ends_with("_PROXY")
            || (name == super::DAEMON && DAEMON_PREFIXES.iter().any(|p| variable.starts_with(p)))
    };
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| is_variable(name) && needed(name))
        .collect()
}

fn settings(home: &Home, name: &str) -> Vec<PathBuf> {
    if name == super::DAEMON {
        vec![home.config(), home.manifest()]
    } else {
        vec![home.service_config(name)]
    }
}

/// The names in every `${NAME}` and `${NAME:-default}` of `text`.
fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next())
}

fn is_variable(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
