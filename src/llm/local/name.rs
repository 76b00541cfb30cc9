//! The names of models that can be pulled.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    /// `owner/repository[:quantisation]`
    HuggingFace { repository: String, quant: Option<String> },
    /// `model[:tag]`, or `ollama.com/owner/model[:tag]`
    Ollama { owner: Option<String>, model: String, tag: Option<String> },
}

/// Whether `text` is unmistakably a model to pull: `owner/repository[:quant]` or `model:tag`.
pub fn is_model_name(text: &str) -> bool {
    text.contains(['/', ':']) && Name::parse(text).is_some()
}

/// The same for every spelling of a name, also of one that cannot be pulled.
pub fn key(text: &str) -> String {
    let as_it_is = || text.to_lowercase().trim_end_matches(":latest").to_owned();
    Name::parse(text).map_or_else(as_it_is, |name| name.folder())
}

impl Name {
    pub fn of_folder(folder: &str) -> Option<Self> {
        Self::parse(&folder.replace('+', "/").replace('@', ":"))
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
        let (path, tag) =
            text.split_once(':').map_or((text, None), |(path, tag)| (path, Some(tag)));
        let parts: Vec<&str> = path.split('/').collect();
        if !parts.iter().chain(&tag).all(|part| is_plain(part)) {
            return None;
        }
        let tag = tag.map(str::to_owned);
        let ollama = |owner: Option<&str>, model: &str| Self::Ollama {
            owner: owner.map(str::to_owned),
            model: model.to_owned(),
            tag: tag.clone(),
        };
        match parts[..] {
            [model] | ["ollama.com", model] | ["ollama.com", "library", model] => {
                Some(ollama(None, model))
            }
            ["ollama.com", owner, model] => Some(ollama(Some(owner), model)),
            [owner, name] | ["hf.co" | "huggingface.co", owner, name] => {
                Some(Self::HuggingFace { repository: format!("{owner}/{name}"), quant: tag })
            }
            _ => None,
        }
    }

    /// The model's folder. Names that differ only in case, or by `:latest`, share one.
    pub fn folder(&self) -> String {
        let name = self.to_string().to_ascii_lowercase();
        name.trim_end_matches(":latest").replace('/', "+").replace(':', "@")
    }
}

/// Safe both in a URL and as a file's name.
pub fn is_plain(part: &str) -> bool {
    (1..=128).contains(&part.len())
        && !part.starts_with('.')
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).with_context(|| {
            format!(
                "{text:?} is not a model's name; write OWNER/REPOSITORY[:QUANT] for Hugging Face \
                 or NAME[:TAG] for Ollama, and use model_path in config.toml for a file of your own"
            )
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, tag) = match self {
            Self::HuggingFace { repository, quant } => (repository, quant),
            Self::Ollama { owner: None, model, tag } => (model, tag),
            Self::Ollama { owner: Some(owner), model, tag } => {
                write!(f, "ollama.com/{owner}/")?;
                (model, tag)
            }
        };
        f.write_str(path)?;
        tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_name_and_one_folder() {
        for (typed, name, folder) in [
            ("Qwen/Qwen3-4B-GGUF:Q4_K_M", "Qwen/Qwen3-4B-GGUF:Q4_K_M", "qwen+qwen3-4b-gguf@q4_k_m"),
            ("https://huggingface.co/a/b/", "a/b", "a+b"),
            ("hf.co/a/b:Q8_0", "a/b:Q8_0", "a+b@q8_0"),
            ("llama3.2:latest", "llama3.2:latest", "llama3.2"),
            ("https://ollama.com/library/llama3.2:3b", "llama3.2:3b", "llama3.2@3b"),
            ("ollama.com/ann/tiny", "ollama.com/ann/tiny", "ollama.com+ann+tiny"),
        ] {
            let parsed: Name = typed.parse().unwrap();
            assert_eq!((parsed.to_string().as_str(), parsed.folder().as_str()), (name, folder));
        }
    }

    #[test]
    fn paths_and_bare_words_are_not_taken_for_models() {
        for text in ["gpt-4o", "../x", "./m.gguf", "/a/b", "a/b/c", "a/b:", "a b/c", "a/b?x", ""] {
            assert!(!is_model_name(text), "{text}");
        }
    }
}
