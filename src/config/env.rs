//! A snapshot of the process's environment, so that nothing below `cli` reads global state.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Secret;

#[derive(Clone, Default, PartialEq)]
pub struct Env(Arc<BTreeMap<String, String>>);

/// A variable with one of these among the words of its name is taken to hold a secret.
const SECRET_WORDS: [&str; 5] = ["KEY", "KEYS", "PASS", "PAT", "CREDENTIALS"];
/// So is one with a word that ends in one of these, as `PGPASSWORD` does.
const SECRET_ENDINGS: [&str; 6] = ["APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE"];

/// A shorter secret is a placeholder such as `x`, which many harmless values contain.
const SHORTEST_SECRET: usize = 8;

impl Env {
    /// The variables of this process that are valid Unicode.
    pub fn current() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// A variable's value, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The variables that are not named like secrets.
    pub fn to_send(&self) -> Vec<(String, String)> {
        self.without_secrets(&[])
    }

    pub(super) fn without_secrets(&self, secrets: &[&Secret]) -> Vec<(String, String)> {
        let holds_secret = |value: &str| {
            secrets
                .iter()
                .map(|secret| secret.expose())
                .any(|s| s.len() >= SHORTEST_SECRET && value.contains(s))
        };
        let keep = |(name, value): (&String, &String)| {
            // Git stops if one of its numbered settings is missing, so a secret one is emptied.
            if let Some(number) = name.strip_prefix("GIT_CONFIG_VALUE_") {
                let setting = self.get(&format!("GIT_CONFIG_KEY_{number}")).unwrap_or_default();
                let is_secret =
                    holds_secret(value) || setting.to_lowercase().ends_with("extraheader");
                return Some((name.clone(), if is_secret { String::new() } else { value.clone() }));
            }
            let is_named = is_named_like_a_secret(name) && !name.starts_with("GIT_CONFIG_KEY_");
            (!is_named && !holds_secret(value))
                .then(|| (name.clone(), without_password(name, value)))
        };
        self.0.iter().filter_map(keep).collect()
    }
}

fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    name.split('_').any(is_secret)
        || name == "MYSQL_PWD"
        || (name.starts_with("OTEL_") && name.ends_with("_HEADERS"))
}

/// An address stays, so that a program does not fall back on a public server. A proxy needs its password.
fn without_password(name: &str, value: &str) -> String {
    let is_proxy = name.to_ascii_uppercase().ends_with("_PROXY");
    let url = url::Url::parse(value).ok().filter(|url| url.password().is_some() && !is_proxy);
    let stripped = url.and_then(|mut url| url.set_password(None).ok().map(|()| url.into()));
    stripped.unwrap_or_else(|| value.to_owned())
}

impl<S: Into<String>> FromIterator<(S, S)> for Env {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        Self(Arc::new(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_get_no_variable_that_is_named_like_a_secret_or_holds_one() {
        let env = Env::from_iter([
            ("GROQ_API_KEY", "a"),
            ("ODD", "Bearer sk-12345678"),
            ("PGPASSWORD", "a"),
            ("SMTP_PASS", "a"),
            ("DATABASE_URL", "postgres://ann:pw@db/x"),
            ("KEYBOARD", "us"),
        ]);
        assert_eq!(
            env.without_secrets(&[&"sk-12345678".into()]),
            [
                ("DATABASE_URL".into(), "postgres://ann@db/x".into()),
                ("KEYBOARD".into(), "us".into())
            ]
        );
    }
}
