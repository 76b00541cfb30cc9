//! What forwarded completions and rerankings cost.

use serde_json::{Value, json};

use super::server::Gateway;
use super::upstream::{provider, stalling};
use crate::support::server::{Reply, Server};
use crate::support::{assert_contains, wait_for};

/// A dollar a token each way.
fn gateway(server: &Server, more: &str) -> Gateway {
    let price = "[pricing.m]\nprompt_cost_per_million = 1e6\ncompletion_cost_per_million = 1e6\n";
    Gateway::start(&format!("admin_token = 'sk-admin'\n{}{price}{more}", provider("a", server, "")))
}

fn last_booked(gateway: &Gateway) -> Value {
    let logs = || gateway.send("GET /v1/logs", &[("x-api-key", "sk-admin")], "").json();
    wait_for("the bill", || logs().get(0).cloned())
}

#[test]
fn a_completion_that_is_dropped_is_billed_for_its_prompt_and_its_text_so_far() {
    let text = "four score and seven ".repeat(100);
    let opening = json!({"choices": [{"index": 0, "text": text, "finish_reason": null}]});
    let (server, hung_up) = stalling(format!("data: {opening}\n\n"));
    let gateway = gateway(&server, "");
    let request = json!({"model": "m", "prompt": text, "suffix": text, "stream": true});
    gateway.post("/v1/completions", request).until("seven");
    hung_up.wait();
    let booked = last_booked(&gateway);
    assert!((600..1400).contains(&booked["prompt_tokens"].as_u64().unwrap()), "{booked}");
    assert!((300..700).contains(&booked["completion_tokens"].as_u64().unwrap()), "{booked}");
}

#[test]
fn more_completions_than_a_budget_can_hold_for_are_refused() {
    let server = Server::start(|_| Reply::json(500, json!({})));
    let request = json!({"model": "m", "prompt": vec!["a"; 100], "n": 2, "best_of": 20});
    let refusal = gateway(&server, "").post("/v1/completions", request).error(400);
    assert_contains(refusal, "at most 1024 completions");
    assert!(server.requests().is_empty());
}

#[test]
fn a_reranking_is_forwarded_and_billed_by_its_usage_or_else_by_each_pair() {
    let server = Server::start(|request| {
        let usage = request.json()["top_n"].is_null().then(|| json!({"total_tokens": 33}));
        Reply::json(200, json!({"results": [{"index": 1, "relevance_score": 0.9}], "usage": usage}))
    });
    let gateway = gateway(&server, "");
    let mut request =
        json!({"model": "m", "query": "crab ".repeat(80), "documents": vec!["a"; 10]});
    assert_eq!(gateway.post("/v1/rerank", request.clone()).json()["results"][0]["index"], 1);
    assert_eq!(
        (server.requests()[0].path.as_str(), server.requests()[0].json()),
        ("/v1/rerank", request.clone())
    );
    assert_eq!(last_booked(&gateway)["prompt_tokens"], 33);

    request["top_n"] = 1.into();
    assert_eq!(gateway.post("/v1/rerank", request).status, 200);
    assert!(last_booked(&gateway)["prompt_tokens"].as_u64() > Some(1000));
}
