//! Real models, fetched once into the test cache, and a gateway that serves them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::gateway::server::{CHAT, Gateway, Response};
use crate::support::{self, Home, Ran};

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// With one thread, a model keeps its pace on a busy machine.
pub const SETTINGS: &str = "[local]\nn_threads = 1\n";

/// A folder of the test cache, which `make` fills anew whenever `recipe` has changed.
fn cached(name: &str, recipe: &[&str], make: impl FnOnce(&Path) -> Command) -> PathBuf {
    let folder = support::cache().join(name);
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let (stamp, version) = (folder.join("recipe"), hasher.finish().to_string());
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&version) {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        Ran::from(make(&folder).output().unwrap()).ok();
        fs::write(stamp, version).unwrap();
    }
    folder
}

/// The `models` folder of a home that has pulled `model` from Hugging Face.
fn library(folder: &str, model: &str) -> PathBuf {
    let converter = [
        include_str!("../../../src/llm/local/convert/mod.rs"),
        include_str!("../../../src/llm/local/convert/bert.rs"),
        include_str!("../../../src/llm/local/convert/gguf.rs"),
        include_str!("../../../src/llm/local/convert/settings.rs"),
        include_str!("../../../src/llm/local/convert/tensor.rs"),
        include_str!("../../../src/llm/local/convert/vision.rs"),
        include_str!("../../../src/llm/local/convert/vocabulary.rs"),
    ];
    let home = cached(folder, &converter, |home| {
        let mut pull = Command::new(env!("CARGO_BIN_EXE_crabtalk"));
        pull.args(["model", "pull", model]).env("CRABTALK_HOME", home);
        pull
    });
    home.join("models")
}

pub const SMALL_EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const RERANKER: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
pub const VISION: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| library("models/chat", MODEL));
pub static EMBEDDING_LIBRARY: LazyLock<PathBuf> =
    LazyLock::new(|| library("models/embedding", SMALL_EMBEDDER));
pub static RERANKING_LIBRARY: LazyLock<PathBuf> =
    LazyLock::new(|| library("models/reranking", RERANKER));
pub static VISION_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| library("models/vision", VISION));

/// A folder with the two parts of an embedding model.
pub static EMBEDDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = include_str!("make_embedder.py");
    cached("embedding-model", &[script], |folder| {
        let mut python = Command::new(support::cache().join("venv/bin/python"));
        python.args(["-c", script]).arg(folder);
        python
    })
});

pub fn weights() -> Vec<u8> {
    fs::read(weights_path()).unwrap()
}

pub fn weights_path() -> PathBuf {
    LIBRARY.join("huggingfacetb+smollm2-135m-instruct/model-Q8_0.gguf")
}

pub fn home() -> Home {
    home_with(&LIBRARY)
}

pub fn home_with(library: &Path) -> Home {
    let home = Home::new();
    home.write("config.toml", SETTINGS);
    std::os::unix::fs::symlink(library, home.path("models")).unwrap();
    home
}

/// `more` continues the `[local]` table.
pub fn gateway(more: &str) -> Gateway {
    Gateway::start_in(home(), &format!("{SETTINGS}{more}"))
}

/// A provider that serves the file at `path` as the model `name`.
pub fn provider(name: &str, path: impl AsRef<Path>) -> String {
    let path = path.as_ref().display();
    format!(
        "[providers.{name}]\nkind = \"llama_cpp\"\nmodels = [\"{name}\"]\nmodel_path = \"{path}\"\n"
    )
}

/// A greedy request that is valid as a chat completion and as a message, with `more` laid over it.
pub fn asking(prompt: &str, more: Value) -> Value {
    let messages = json!([{ "role": "user", "content": prompt }]);
    let mut body =
        json!({ "model": MODEL, "temperature": 0, "max_tokens": 12, "messages": messages });
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

#[track_caller]
pub fn complete(gateway: &Gateway, body: Value) -> Value {
    let mut response = gateway.post(CHAT, body);
    let completion = response.json();
    assert_eq!(response.status, 200, "{completion}");
    completion
}

#[track_caller]
pub fn text(completion: &Value) -> &str {
    completion["choices"][0]["message"]["content"].as_str().unwrap()
}

pub fn fitting(schema: Value) -> Value {
    json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } })
}

/// A format that no answer can bring to an end.
pub fn endless_format() -> Value {
    fitting(json!({ "type": "array", "items": { "enum": [1, 2] }, "minItems": 9000 }))
}

/// An answer that has begun, and goes on until it is dropped.
pub fn endless_answer(gateway: &Gateway) -> Response {
    let endless =
        json!({ "stream": true, "max_tokens": 8000, "response_format": endless_format() });
    let mut response = gateway.post(CHAT, asking("Count.", endless));
    response.until(r#""content":"["#);
    response
}
