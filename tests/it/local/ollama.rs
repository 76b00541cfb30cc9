//! Ollama's program and clients, on real models.

use serde_json::json;

use super::hub::{REPOSITORY, hub, ranged, sha256, user_of};
use super::models::{EMBEDDING_LIBRARY, MODEL, gateway, provider};
use crate::gateway::ollama::{client, javascript, ollama};
use crate::gateway::server::Gateway;
use crate::support::server::{Reply, Server};
use crate::support::{self, assert_contains, wait_until};

#[test]
fn ollamas_program_runs_lists_and_stops_a_model() {
    let gateway = gateway("");
    assert_contains(ollama(&gateway, &["list"]).ok(), MODEL);
    let shown = ollama(&gateway, &["show", MODEL]).ok();
    assert!(
        ["llama", "134.", "8192", "Q8_0", "completion"].iter().all(|it| shown.contains(it)),
        "{shown}"
    );
    let prompt = "Is Paris in France? Answer with one word.";
    let ran = ollama(&gateway, &["run", "--verbose", "--keepalive", "2h", MODEL, prompt]);
    assert_contains(&ran.stderr, "prompt eval rate:");
    assert!(!ran.ok().trim().is_empty());

    let running = ollama(&gateway, &["ps"]).ok();
    assert!(
        [MODEL, "100% CPU", "2 hours from now"].iter().all(|it| running.contains(it)),
        "{running}"
    );
    ollama(&gateway, &["stop", MODEL]).ok();
    wait_until("the model to go", || !ollama(&gateway, &["ps"]).ok().contains(MODEL));
}

#[test]
fn the_javascript_client_gets_one_answer_in_each_way() {
    let seen = javascript(&gateway(""), MODEL);
    assert_contains(seen["streamed"].as_str().unwrap(), "Paris");
    assert_eq!([&seen["plain"], &seen["generated"]], [&seen["streamed"]; 2]);
    assert_eq!([&seen["listed"], &seen["running"]], [&json!([format!("{MODEL}:latest")]); 2]);
}

#[test]
fn the_python_client_chats_completes_and_embeds() {
    let file = EMBEDDING_LIBRARY.join("sentence-transformers+all-minilm-l6-v2/model-Q8_0.gguf");
    let gateway = gateway(&provider("minilm", file));
    let python = support::cache().join("venv/bin/python");
    client(&gateway, python, &["-c", include_str!("ollama_client.py"), MODEL, "minilm"]).ok();
}

#[test]
fn ollamas_program_pulls_and_removes_a_model() {
    let hub = hub(vec![("m.gguf".into(), [b"GGUF".as_slice(), &[7; 4096]].concat())]);
    let everything = format!("[providers.any]\nbase_url = '{}'\nmodels = ['*']", hub.url());
    let gateway = Gateway::start_in(user_of(&hub), &everything);
    let ran = ollama(&gateway, &["pull", &format!("hf.co/{REPOSITORY}")]);
    assert!(ran.stderr.contains("100%") && ran.stderr.contains("success"), "{ran:?}");
    assert_contains(ollama(&gateway, &["list"]).ok(), REPOSITORY);
    assert_contains(
        ollama(&gateway, &["pull", "hf.co/test/gone"]).failed(),
        "cannot pull test/gone",
    );

    assert_contains(ollama(&gateway, &["rm", REPOSITORY]).ok(), "deleted");
    assert!(!ollama(&gateway, &["list"]).ok().contains(REPOSITORY));
    let again = gateway.send("DELETE /api/delete", &[], json!({"model": REPOSITORY}).to_string());
    assert_eq!(again.status, 404);
}

#[test]
fn an_owners_model_comes_from_ollamas_registry_with_its_modelfile() {
    let weights = [b"GGUF\x03".as_slice(), &[0; 19]].concat();
    let (system, parameters) = (b"You are a guide.".to_vec(), br#"{"stop": ["Paris"]}"#.to_vec());
    let layers = [("system", system), ("params", parameters), ("model", weights)]
        .map(|(kind, bytes)| (kind, format!("sha256:{}", sha256(&bytes)), bytes));
    let registry = Server::start(move |request| {
        let blob = layers.iter().find(|(_, digest, _)| request.path.ends_with(digest.as_str()));
        let listed = layers.iter().map(|(kind, digest, bytes)| {
            let kind = format!("application/vnd.ollama.image.{kind}");
            json!({"mediaType": kind, "digest": digest, "size": bytes.len()})
        });
        match blob {
            Some((_, _, bytes)) => ranged(request, bytes),
            None => Reply::json(200, json!({"layers": Vec::from_iter(listed)})),
        }
    });
    let gateway = Gateway::start_in(user_of(&registry), "");
    ollama(&gateway, &["pull", "ann/guide"]).ok();
    assert_eq!(registry.requests()[0].path, "/v2/ann/guide/manifests/latest");
    assert_eq!(gateway.get("/api/tags").json()["models"][0]["name"], "ann/guide:latest");
    assert_contains(ollama(&gateway, &["show", "--system", "ann/guide"]).ok(), "You are a guide.");
    assert_contains(
        ollama(&gateway, &["show", "--parameters", "ann/guide"]).ok(),
        "stop \"Paris\"",
    );
    ollama(&gateway, &["rm", "ann/guide"]).ok();
    assert_eq!(gateway.get("/api/tags").json()["models"], json!([]));
}
