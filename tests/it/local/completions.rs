//! `/v1/completions` and `/v1/rerank` on real models.

use serde_json::{Value, json};

use super::models::{MODEL, RERANKER, RERANKING_LIBRARY, gateway, home_with};
use crate::gateway::server::Gateway;
use crate::support::assert_contains;

const PATH: &str = "/v1/completions";

#[test]
fn a_text_is_continued_without_a_template_plain_or_streamed() {
    let gateway = gateway("");
    let mut request = json!({"model": MODEL, "prompt": "1, 2, 3, 4, 5,", "temperature": 0});
    let whole = gateway.post(PATH, request.clone()).json();
    let text = whole["choices"][0]["text"].as_str().unwrap_or_else(|| panic!("{whole}"));
    assert!(text.starts_with(" 6, 7, 8"), "{whole}");
    assert_eq!(whole["choices"][0]["finish_reason"], "length");
    assert_eq!(whole["usage"]["completion_tokens"], 16);

    (request["stream"], request["stop"]) = (true.into(), " 8".into());
    let events = gateway.post(PATH, request.clone()).text();
    let chunks =
        events.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
    let streamed: String =
        chunks.map(|it| it["choices"][0]["text"].as_str().unwrap().to_owned()).collect();
    assert!(streamed == " 6, 7," && events.ends_with("data: [DONE]\n\n"), "{events}");

    request["suffix"] = " 9".into();
    assert_eq!(gateway.post(PATH, request.clone()).status, 400, "this model cannot fill a gap");
    request["n"] = 2.into();
    assert_contains(gateway.post(PATH, request).error(400), "`n`");
}

#[test]
fn documents_are_ranked_by_how_well_they_answer_the_query() {
    let gateway = Gateway::on(&home_with(&RERANKING_LIBRARY));
    let answer = "Crabs eat algae, worms and small molluscs.";
    let mut request = json!({
        "model": RERANKER,
        "query": "What do crabs eat?",
        "documents": ["The tide turns at noon.", {"text": answer}, "Crabs walk sideways."],
        "top_n": 2,
        "return_documents": true,
    });
    let reply = gateway.post("/v1/rerank", request.clone()).json();
    let results = reply["results"].as_array().unwrap_or_else(|| panic!("{reply}"));
    assert!(results.iter().map(|it| &it["index"]).eq([1, 2].map(Value::from).iter()), "{reply}");
    assert_eq!(results[0]["document"]["text"], answer);
    assert!(results[0]["relevance_score"].as_f64() > Some(0.9), "{reply}");
    assert!(reply["usage"]["total_tokens"].as_u64() > Some(30), "{reply}");

    request["documents"] = json!([]);
    assert_contains(gateway.post("/v1/rerank", request).error(400), "from 1 to 2048");
}
