//! Models coming into memory and leaving it, and embeddings.

use serde_json::{Value, json};

use super::hub::{REPOSITORY, hub, user_of};
use super::models::{
    self, EMBEDDER, MODEL, SETTINGS, asking, complete, endless_answer, gateway, provider, text,
};
use crate::gateway::server::{CHAT, Gateway, Response};
use crate::support::{assert_contains, wait_until};

fn question(model: &str) -> Value {
    asking("What is the capital of France?", json!({ "model": model }))
}

#[test]
fn a_model_is_loaded_on_demand_unloaded_when_idle_and_loaded_again() {
    let gateway = gateway("idle_timeout = 1\n");
    assert!(!gateway.log().contains("loaded"));
    let mut endless = endless_answer(&gateway);
    let began = std::time::Instant::now();
    while began.elapsed().as_millis() < 1500 {
        endless.until("content");
    }
    assert!(!gateway.log().contains("unloaded"));
    drop(endless);
    wait_until("the model to be unloaded", || gateway.log().contains("because it was idle"));
    assert_contains(text(&complete(&gateway, question(MODEL))), "Paris");
}

#[test]
fn a_model_that_needs_another_s_memory_waits_until_that_one_is_out_of_use() {
    let second = provider("second", models::weights_path()) + "n_ctx = 512\n";
    let gateway = gateway(&format!("memory_mb = 420\n{second}"));
    let mut endless = endless_answer(&gateway);
    let waiting = gateway.begin(&format!("POST {CHAT}"), &[], question("second").to_string());
    wait_until("the second model to wait", || gateway.log().contains("waits for memory"));
    assert_contains(text(&complete(&gateway, question(MODEL))), "Paris");
    endless.until("content");
    assert!(!gateway.log().contains("unloaded"));

    drop(endless);
    assert_contains(text(&Response::read(waiting).json()), "Paris");
    assert_contains(gateway.log(), &format!("unloaded {MODEL} to make room"));
}

#[test]
fn a_model_that_can_never_fit_is_refused_with_what_it_needs() {
    let refusal = |settings| gateway(settings).post(CHAT, question(MODEL)).error(503);
    assert_contains(
        refusal("memory_mb = 200\n"),
        "needs 225 MB of memory, and local models may use 200 MB",
    );
    assert_contains(refusal("memory_mb = 100\n"), "take 138 MB, and local models may use 100 MB");
}

#[test]
fn a_split_embedding_model_pulled_while_serving_puts_like_texts_close_together() {
    let parts = [1, 2].map(|part| format!("mini-F16-0000{part}-of-00002.gguf"));
    let hub = hub(parts
        .map(|name| (format!("F16/{name}"), std::fs::read(EMBEDDER.join(name)).unwrap()))
        .into());
    let gateway = Gateway::start_in(user_of(&hub), SETTINGS);
    gateway.home.run(&["model", "pull", REPOSITORY]).ok();

    let embed = |input: Value| {
        gateway.post("/v1/embeddings", json!({ "model": REPOSITORY, "input": input }))
    };
    let reply = embed(json!([
        "A cat sleeps on the sofa.",
        "The kitten naps on a couch.",
        "Interest rates rose."
    ]))
    .json();
    let vector = |at: usize| {
        serde_json::from_value::<Vec<f64>>(reply["data"][at]["embedding"].clone()).unwrap()
    };
    let cosine = |other| vector(0).iter().zip(vector(other)).map(|(a, b)| a * b).sum::<f64>();
    assert_eq!((vector(0).len(), &reply["usage"]["prompt_tokens"]), (384, &json!(25)));
    assert!(
        (cosine(0) - 1.0).abs() < 1e-4 && cosine(1) > 0.6 && cosine(2) < 0.2,
        "{:?}",
        [0, 1, 2].map(cosine)
    );

    assert_contains(embed(json!("cat ".repeat(600))).error(400), "602 tokens");
    assert_contains(gateway.post(CHAT, question(REPOSITORY)).error(400), "is an embedding model");

    assert_contains(gateway.home.run(&["model", "ps"]).ok(), REPOSITORY);
    let named = json!({ "model": REPOSITORY }).to_string();
    assert_eq!(gateway.send("DELETE /api/delete", &[], named).status, 200);
    assert!(!gateway.home.run(&["model", "ps"]).ok().contains(REPOSITORY));
}

#[test]
fn a_model_that_was_told_to_stay_does_so_after_a_request_that_does_not_say() {
    let gateway = gateway("");
    let load = |body: Value| {
        assert_eq!(gateway.post("/api/generate", body).status, 200);
        let running = gateway.get("/api/ps").json();
        running["models"][0]["expires_at"].as_str().unwrap()[..4].parse::<u32>().unwrap()
    };
    assert!(load(json!({ "model": MODEL, "keep_alive": -1 })) > 2100);
    assert!(load(json!({ "model": MODEL })) > 2100);
    assert!(load(json!({ "model": MODEL, "keep_alive": "1h" })) < 2100);
}

#[test]
fn requests_for_nearly_the_same_wider_window_share_one_load() {
    let (mut weights, setting) = (models::weights(), b"llama.context_length");
    // The value follows its name and the four bytes of its type.
    let at = memchr::memmem::find(&weights, setting).unwrap() + setting.len() + 4;
    weights[at..][..4].copy_from_slice(&131_072_u32.to_le_bytes());
    let gateway = gateway(&format!("memory_mb = 4000\n{}", provider("wide", "wide.gguf")));
    gateway.home.write("wide.gguf", weights);
    for window in [33_000, 40_000, 36_000] {
        let request = json!({ "model": "wide", "options": { "num_ctx": window } });
        assert_eq!(gateway.post("/api/generate", request).status, 200);
    }
    let running = gateway.get("/api/ps").json();
    assert_eq!(running["models"].as_array().unwrap().len(), 1, "{running}");
    assert_eq!(running["models"][0]["context_length"], 40_960);
}
