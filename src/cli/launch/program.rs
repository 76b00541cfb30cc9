//! How each program is pointed at the gateway, by flags and variables alone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::config::{Env, Secret};
use crate::paths;

/// Claude Code takes some of its work to models of these names.
const CLAUDE_MODELS: [&str; 7] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];
/// Each of these would take it past the gateway, or past the budget.
const CLAUDE_DETOURS: [&str; 7] = [
    "ANTHROPIC_API_KEY",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
const CODEX_KEY: &str = "CRABTALK_KEY";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Program {
    /// Claude Code
    Claude,
    /// Codex CLI
    Codex,
}

pub struct Connection<'a> {
    pub url: &'a str,
    pub key: &'a Secret,
    pub model: &'a str,
    pub context_window: Option<u64>,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    pub fn find(self) -> Result<PathBuf> {
        let package = match self {
            Self::Claude => "@anthropic-ai/claude-code",
            Self::Codex => "@openai/codex",
        };
        let name = self.name();
        which::which(name)
            .ok()
            .with_context(|| format!("`{name}` is not on PATH: run `npm install -g {package}`"))
    }

    /// The command, and a file that must last while it runs.
    pub fn command(
        self,
        path: &Path,
        mut arguments: Vec<OsString>,
        to: &Connection<'_>,
        env: &Env,
    ) -> Result<(Command, Option<NamedTempFile>)> {
        let mut command = Command::new(path);
        let host = url::Url::parse(to.url)?.host_str().unwrap_or_default().to_owned();
        let direct = match env.get("no_proxy").or(env.get("NO_PROXY")) {
            Some("*") => "*".to_owned(),
            Some(others) => format!("{others},{host}"),
            None => host,
        };
        command.env("no_proxy", &direct).env("NO_PROXY", &direct);
        let file = match self {
            Self::Claude => Some(claude(&mut command, to, take_settings(&mut arguments)?)?),
            Self::Codex => {
                codex(&mut command, to);
                None
            }
        };
        command.args(arguments);
        Ok((command, file))
    }
}

/// The `env` of the user's settings wins over the process's, and that of `--settings` over both.
/// It goes in a private file, because everyone can read a command line.
fn claude(
    command: &mut Command,
    to: &Connection<'_>,
    mut settings: Value,
) -> Result<NamedTempFile> {
    let mut env = BTreeMap::from([
        ("ANTHROPIC_BASE_URL", format!("{}/anthropic", to.url)),
        ("ANTHROPIC_AUTH_TOKEN", to.key.expose().to_owned()),
    ]);
    env.extend(CLAUDE_MODELS.map(|name| (name, to.model.to_owned())));
    env.extend(CLAUDE_DETOURS.map(|name| (name, String::new())));
    env.extend(to.context_window.map(|it| ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", it.to_string())));
    let file = tempfile::Builder::new().prefix("crabtalk-").suffix(".json").tempfile();
    let file = file.context("cannot make a temporary file")?;
    json_patch::merge(&mut settings, &json!({"env": env, "model": to.model}));
    serde_json::to_writer(file.as_file(), &settings)?;
    command.envs(&env).arg("--settings").arg(file.path());
    Ok(file)
}

/// Claude Code reads only its last `--settings`, so the user's go into ours.
fn take_settings(arguments: &mut Vec<OsString>) -> Result<Value> {
    let (mut given, mut rest) = (None, std::mem::take(arguments).into_iter());
    while let Some(argument) = rest.next() {
        let text = argument.to_string_lossy().into_owned();
        if text == "--settings" {
            given = Some(rest.next().context("--settings needs a file or a JSON object")?);
        } else if let Some(value) = text.strip_prefix("--settings=") {
            given = Some(value.into());
        } else {
            arguments.push(argument);
            if text == "--" {
                arguments.extend(rest.by_ref());
            }
        }
    }
    let Some(given) = given else { return Ok(json!({})) };
    let text = match given.to_str().filter(|text| text.trim_start().starts_with('{')) {
        Some(object) => object.to_owned(),
        None => paths::read_text(Path::new(&given))?,
    };
    let object = serde_json::from_str::<Map<String, Value>>(&text);
    Ok(object.context("--settings is not a JSON object")?.into())
}

fn codex(command: &mut Command, to: &Connection<'_>) {
    let text = |text: &str| toml::Value::from(text).to_string();
    let mut settings = vec![
        ("model", text(to.model)),
        ("model_provider", text("crabtalk_launch")),
        ("model_providers.crabtalk_launch.name", text("CrabTalk")),
        ("model_providers.crabtalk_launch.base_url", text(&format!("{}/v1", to.url))),
        ("model_providers.crabtalk_launch.env_key", text(CODEX_KEY)),
        ("model_providers.crabtalk_launch.wire_api", text("responses")),
    ];
    settings.extend(to.context_window.map(|it| ("model_context_window", it.to_string())));
    for (name, value) in settings {
        command.arg("-c").arg(format!("{name}={value}"));
    }
    command.env(CODEX_KEY, to.key.expose());
}
