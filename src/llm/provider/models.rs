//! Asks a provider which models it has.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use serde_json::Value;

use super::{Endpoint, Upstream};
use crate::config::Provider;
use crate::http::{Client, read_body};

const MAX_LIST: usize = 16 << 20;

/// The names, sorted.
pub async fn list_models(client: &Client, config: &Provider) -> Result<Vec<String>> {
    let upstream = Upstream::new(config.clone());
    let fetch = async {
        let request = upstream.request(Endpoint::Models, "", None, Bytes::new()).await?;
        let (head, body) = client.send(request).await?.into_parts();
        let body = read_body(body, MAX_LIST).await?;
        if !head.status.is_success() {
            bail!(upstream.fault(head.status, &head.headers, &body));
        }
        names(&body).context("its answer is not a list of models")
    };
    tokio::time::timeout(Duration::from_secs(config.timeout), fetch)
        .await
        .unwrap_or_else(|_| bail!("no answer within {} s", config.timeout))
        .with_context(|| format!("cannot list the models of provider `{}`", config.name))
}

fn names(body: &[u8]) -> Option<Vec<String>> {
    let root: Value = serde_json::from_slice(body).ok()?;
    let entries = match root.get("data").or(root.get("models")).unwrap_or(&root) {
        Value::Array(entries) => entries.as_slice(),
        // Ollama, before anything is pulled.
        Value::Null => &[],
        _ => return None,
    };
    let name = |entry: &Value| {
        let name = entry.get("id").or(entry.get("name"))?.as_str()?;
        Some(name.trim_start_matches("models/").to_owned())
    };
    let mut names: Vec<_> = entries.iter().filter_map(name).collect();
    names.sort();
    names.dedup();
    Some(names)
}
