//! Searches Hugging Face, and picks the files of a repository that make up one model.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use http::header::{AUTHORIZATION, LINK};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::download::{Listing, Remote};
use super::sources::{Sources, read_json};
use crate::llm::local::name::is_plain;
use crate::llm::local::variants::{self, Variant};
use crate::text;

/// The hub serves a larger file only through its Xet protocol.
const MAX_FILE: u64 = 50_000_000_000;
const MAX_PAGES: usize = 20;
const GATED: &str = "the repository is gated: accept its terms on its Hugging Face page, and set \
                     HF_TOKEN to a token of that account";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    #[serde(rename(deserialize = "id"))]
    pub name: String,
    #[serde(default)]
    pub downloads: u64,
    #[serde(default)]
    pub likes: u64,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
}

impl Entry {
    fn file_name(&self) -> &str {
        variants::file_name(&self.path)
    }
}

async fn credentials(sources: &Sources) -> Result<HeaderMap> {
    let token = match (&sources.token, &sources.token_file) {
        (Some(token), _) => Some(token.expose().to_owned()),
        (None, Some(file)) => tokio::fs::read(file).await.and_then(|it| text::decode(&it)).ok(),
        (None, None) => None,
    };
    let Some(token) = token.filter(|token| !token.trim().is_empty()) else {
        return Ok(HeaderMap::new());
    };
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .context("the Hugging Face token is not valid")?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

/// The most downloaded repositories of GGUF files that match `query`.
pub async fn search(sources: &Sources, query: &str, limit: usize) -> Result<Vec<Found>> {
    let limit = limit.to_string();
    let terms = [("search", query), ("filter", "gguf"), ("sort", "downloads"), ("limit", &limit)];
    let url = Url::parse_with_params(&format!("{}/api/models?direction=-1", sources.hub), terms)
        .context("HF_ENDPOINT is not a URL")?;
    let response = sources.get(url.as_str(), credentials(sources).await?).await?;
    let status = response.status();
    ensure!(status.is_success(), "Hugging Face answered the search with {status}");
    read_json(response).await
}

pub(super) async fn list(
    sources: &Sources,
    repository: &str,
    quant: Option<&str>,
) -> Result<Listing> {
    let headers = credentials(sources).await?;
    let entries = tree(sources, repository, &headers).await?;
    let paths = || entries.iter().map(|entry| entry.path.as_str());
    let named = |path: &str| entries.iter().find(|entry| entry.path == path);
    let ggufs = variants::group(paths());
    let converts = ggufs.is_empty();
    let chosen = match converts {
        true => safetensors(&entries, quant)?,
        false => choose(&ggufs, quant)?.parts.iter().filter_map(|part| named(part)).collect(),
    };
    let projector = variants::projector(paths()).filter(|_| !converts).and_then(named);
    let remote = |entry: &Entry| {
        ensure!(is_plain(entry.file_name()), "{:?} is not a safe name for a file", entry.path);
        ensure!(
            entry.size <= MAX_FILE,
            "{path} is {}, and Hugging Face serves files over 50 GB only to its own client; choose a \
             smaller or split quantisation, or run `hf download {repository} {path}` and set `model_path`",
            indicatif::DecimalBytes(entry.size),
            path = entry.path,
        );
        let mut url = Url::parse(&format!("{}/{repository}/resolve/main", sources.hub))?;
        url.path_segments_mut()
            .ok()
            .context("HF_ENDPOINT is not a URL")?
            .extend(entry.path.split('/'));
        Ok(Remote {
            // An embedding model has a second `config.json`, in a folder.
            name: if converts {
                entry.path.replace('/', "-")
            } else {
                entry.file_name().to_owned()
            },
            url: url.into(),
            headers: headers.clone(),
            size: entry.size,
            sha256: entry.lfs.as_ref().map(|lfs| lfs.oid.clone()),
            if_refused: GATED,
        })
    };
    let files = chosen.into_iter().map(remote).collect::<Result<_>>()?;
    Ok(Listing {
        files,
        projector: projector.map(remote).transpose()?,
        defaults: Vec::new(),
        converts,
    })
}

async fn tree(sources: &Sources, repository: &str, headers: &HeaderMap) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut query = "recursive=true".to_owned();
    for _ in 0..MAX_PAGES {
        let url = format!("{}/api/models/{repository}/tree/main?{query}", sources.hub);
        let response = sources.get(&url, headers.clone()).await?;
        let status = response.status();
        ensure!(
            ![401, 403, 404].contains(&status.as_u16()),
            "Hugging Face answered {status}; check the name with `crabtalk model search`, and set \
             HF_TOKEN if the repository is private or gated"
        );
        ensure!(status == StatusCode::OK, "Hugging Face answered {status}");
        // Only the query is taken from the link, so that the token goes to no other host.
        let link = response.headers().get(LINK).and_then(|link| link.to_str().ok());
        let next = link
            .and_then(|link| link.split(',').find(|link| link.contains("rel=\"next\"")))
            .and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
        entries.extend(read_json::<Vec<Entry>>(response).await?);
        let Some(next) = next else { break };
        query = next;
    }
    Ok(entries)
}

fn choose<'v, 'a>(all: &'v [Variant<'a>], quant: Option<&str>) -> Result<&'v Variant<'a>> {
    let Some(chosen @ Variant { stem, count, parts }) = variants::choose(all, quant) else {
        let labels: BTreeSet<&str> = all.iter().map(Variant::label).collect();
        let labels = Vec::from_iter(labels).join(", ");
        bail!("choose one of its quantisations, after a colon: {labels}");
    };
    ensure!(chosen.is_whole(), "{stem} has only {} of its {count} parts", parts.len());
    Ok(chosen)
}

/// The small files come first, so that a model that cannot be converted is refused early.
fn safetensors<'a>(entries: &'a [Entry], quant: Option<&str>) -> Result<Vec<&'a Entry>> {
    let named = |name: &str| entries.iter().find(|entry| entry.path == name);
    let is_weights = |entry: &&Entry| {
        entry.path.starts_with("model")
            && entry.path.ends_with(".safetensors")
            && !entry.path.contains('/')
    };
    let weights: Vec<&Entry> = entries.iter().filter(is_weights).collect();
    let (Some(config), Some(tokenizer), false) =
        (named("config.json"), named("tokenizer.json"), weights.is_empty())
    else {
        bail!("it holds neither GGUF files nor safetensors with a tokenizer.json");
    };
    ensure!(
        quant.is_none_or(|quant| quant.eq_ignore_ascii_case("Q8_0")),
        "it holds safetensors, which are converted to Q8_0 only; leave out the quantisation"
    );
    ensure!(
        named("2_Dense/config.json").is_none(),
        "it ends in a layer that llama.cpp would leave out"
    );
    let optional = [
        "tokenizer_config.json",
        "chat_template.jinja",
        "1_Pooling/config.json",
        "preprocessor_config.json",
    ];
    let optional = optional.into_iter().filter_map(named);
    Ok([config, tokenizer].into_iter().chain(optional).chain(weights).collect())
}
