//! A stand-in for Hugging Face that holds one repository, `test/model`.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::Home;
use crate::support::server::{Reply, Request, Server};

pub const REPOSITORY: &str = "test/model";

pub type Files = Vec<(String, Vec<u8>)>;

pub fn sha256(bytes: &[u8]) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, bytes);
    sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn entry(path: &str, bytes: &[u8]) -> Value {
    json!({ "type": "file", "path": path, "size": bytes.len(), "lfs": { "oid": sha256(bytes) } })
}

/// The part of `bytes` that the request asks for.
pub fn ranged(request: &Request, bytes: &[u8]) -> Reply {
    let start =
        request.header("range").strip_prefix("bytes=").map(|range| range.trim_end_matches('-'));
    match start.map(|start| start.parse::<usize>().unwrap()) {
        None => Reply::new(200, "application/octet-stream", bytes),
        Some(start) => Reply::new(206, "application/octet-stream", &bytes[start..])
            .header("content-range", format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len())),
    }
}

pub fn hub(files: Files) -> Server {
    hub_with(files, |_| None)
}

/// `meddle` may answer a request in the hub's place.
pub fn hub_with(
    files: Files,
    meddle: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static,
) -> Server {
    let listing: Arc<Value> =
        Arc::new(files.iter().map(|(path, bytes)| entry(path, bytes)).collect());
    Server::start(move |request| {
        let wanted = request.path.strip_prefix("/test/model/resolve/main/");
        let file = files.iter().find(|(path, _)| Some(path.as_str()) == wanted);
        meddle(request).unwrap_or_else(|| match file {
            Some((_, bytes)) => ranged(request, bytes),
            None if request.path.starts_with("/api/models/test/model/tree/main") => {
                Reply::json(200, Value::clone(&listing))
            }
            None => Reply::json(404, json!({ "error": "Not found" })),
        })
    })
}

pub fn user_of(hub: &Server) -> Home {
    Home::new().env("HF_ENDPOINT", hub.url()).env("CRABTALK_OLLAMA_REGISTRY", hub.url())
}
