//! Models that Ollama and Hugging Face's tools have downloaded, served where they lie.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::hub::sha256;
use super::models::{SETTINGS, asking, complete, text, weights_path};
use crate::gateway::server::{CHAT, Gateway};
use crate::gateway::upstream::{healthy, provider};
use crate::support::{Home, assert_contains, wait_until};

fn place(path: &Path) -> &Path {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

/// As `ollama create` leaves it: the test model's weights, and `more` layers.
fn ollama_model(root: &Path, manifest: &str, more: &[(&str, &str)]) {
    let blob = |content: &str| root.join(format!("blobs/sha256-{}", sha256(content.as_bytes())));
    let _ = symlink(weights_path(), place(&blob("weights")));
    more.iter().for_each(|(_, content)| fs::write(blob(content), content).unwrap());
    let layer = |(kind, content): &(&str, &str)| {
        let digest = format!("sha256:{}", sha256(content.as_bytes()));
        json!({ "mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": digest, "size": 1 })
    };
    let layers: Value = more.iter().chain(&[("model", "weights")]).map(layer).collect();
    let content = json!({ "schemaVersion": 2, "layers": layers }).to_string();
    fs::write(place(&root.join("manifests").join(manifest)), content).unwrap();
}

fn names(home: &Home) -> Vec<String> {
    let models = home.run(&["model", "list", "--json"]).json();
    let name = |model: &Value| format!("{} {}", model["name"], model["origin"]).replace('"', "");
    models.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn ollama_s_models_answer_under_its_names_with_their_modelfiles_and_are_never_removed() {
    let home = Home::new();
    let root = home.user().join(".ollama/models");
    let parameters = r#"{"temperature": 0, "stop": ["Paris"], "mirostat": 0}"#;
    let modelfile = [("system", "You are a guide."), ("params", parameters), ("license", "MIT")];
    ollama_model(&root, "registry.ollama.ai/library/smol/latest", &[]);
    ollama_model(&root, "registry.ollama.ai/ann/guide/v2", &modelfile);
    ollama_model(&root, "hf.co/a/b/Q8_0", &[("adapter", "GGUF")]);
    fs::write(place(&root.join("manifests/registry.ollama.ai/library/cut/latest")), "{").unwrap();
    assert_eq!(
        names(&home),
        ["ann/guide:v2 ollama", "hf.co/a/b:Q8_0 ollama", "smol:latest ollama"]
    );
    assert_contains(home.run(&["model", "rm", "smol"]).failed(), "`ollama rm smol:latest`");
    assert_contains(home.run(&["model", "pull", "smol"]).ok(), "smol:latest is ready");

    let gateway = Gateway::start_in(home, SETTINGS);
    assert_contains(gateway.get("/v1/models").text(), "ann/guide:v2");
    let ask = |more| complete(&gateway, asking("What is the capital of France?", more));
    let plain = ask(json!({ "model": "smol" }));
    assert_contains(text(&plain), "Paris");
    let guided = ask(json!({ "model": "ann/guide:v2", "temperature": null }));
    assert!(!text(&guided).contains("Paris") && guided["choices"][0]["finish_reason"] == "stop");
    assert_ne!(guided["usage"]["prompt_tokens"], plain["usage"]["prompt_tokens"]);
    let adapted = asking("Hi", json!({ "model": "a/b:q8_0" }));
    assert_contains(gateway.post(CHAT, adapted).error(400), "LoRA adapter");
    assert!(!gateway.home.path("models").exists());

    let moved = Home::new().env("OLLAMA_MODELS", root.to_str().unwrap());
    assert_eq!(names(&moved).len(), 3);
}

#[test]
fn only_ollama_itself_takes_its_models_by_a_pattern_and_only_while_it_has_its_port() {
    let (home, server) = (Home::new(), healthy());
    ollama_model(
        &home.user().join(".ollama/models"),
        "registry.ollama.ai/library/smol/latest",
        &[],
    );
    let hosted = provider("hosted", &server, "models = ['s*']");
    let gateway = Gateway::start_in(home, &hosted);
    let owner = || gateway.get("/v1/models").json()["data"][0]["owned_by"].clone();
    assert_eq!(owner(), "local");

    let moves_to = |url: String, expected: &str| {
        let ollama = format!("[providers.ollama]\nbase_url = '{url}'\nmodels = ['*']");
        gateway.home.write("config.toml", hosted.clone() + &ollama);
        gateway.signal(libc::SIGHUP);
        wait_until(expected, || owner() == expected);
    };
    moves_to(server.url(), "ollama");
    assert_eq!(gateway.chat("smol").provider(), "ollama");
    moves_to(format!("http://{}", gateway.address.replace("127.0.0.1", "localhost")), "local");
}

#[test]
fn whole_gguf_files_in_hugging_face_s_cache_are_listed_and_answer() {
    let home = Home::new();
    let snapshots = home.user().join(".cache/huggingface/hub/models--Ann--Smol-GGUF/snapshots");
    for file in
        ["1a/smol-Q8_0.gguf", "2b/Q4_K_M/smol-Q4_K_M.gguf", "2b/smol-F16-00001-of-00002.gguf"]
    {
        symlink(weights_path(), place(&snapshots.join(file))).unwrap();
    }
    symlink("../../blobs/gone", snapshots.join("1a/smol-Q2_K.gguf")).unwrap();
    assert_eq!(
        names(&home),
        ["Ann/Smol-GGUF:Q4_K_M hugging_face", "Ann/Smol-GGUF:Q8_0 hugging_face"]
    );
    assert_contains(
        home.run(&["model", "rm", "ann/smol-gguf:q8_0"]).failed(),
        "Hugging Face's cache",
    );
    let gateway = Gateway::start_in(home, SETTINGS);
    let question = asking("What is the capital of France?", json!({ "model": "ann/smol-gguf" }));
    assert_contains(text(&complete(&gateway, question)), "Paris");
}
