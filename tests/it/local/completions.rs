//! `/v1/completions` and `/v1/rerank` on real models.

use serde_json::{Value, json};

use super::models::{self, MODEL, RERANKER, RERANKING_LIBRARY, gateway, home_with};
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

    // The model's card gives 8.607 and -4.320 for its own example.
    let people = "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.";
    let buried = format!("{}{people}", "The tide turns at noon. ".repeat(84));
    let documents = [people, "Berlin is well known for its museums.", &buried];
    let example = json!({ "model": RERANKER, "query": "How many people live in Berlin?", "documents": documents });
    let reply = gateway.post("/v1/rerank", example).json();
    let logit = |index: usize| {
        let result = reply["results"].as_array().unwrap().iter().find(|it| it["index"] == index);
        let score = result.unwrap()["relevance_score"].as_f64().unwrap();
        (score / (1.0 - score)).ln()
    };
    assert!(
        (logit(0) - 8.607).abs() < 0.15 && (logit(1) + 4.32).abs() < 0.15 && logit(2) > 2.0,
        "{reply}"
    );

    request["documents"] = json!([]);
    assert_contains(gateway.post("/v1/rerank", request).error(400), "from 1 to 2048");
}

#[test]
fn a_model_with_marks_for_a_gap_reads_the_suffix_between_them() {
    let mut weights = models::weights();
    for (unused, mark) in [
        ("<jupyter_text>", "<|fim_prefix|>"),
        ("<jupyter_code>", "<|fim_suffix|>"),
        ("<issue_closed>", "<|fim_middle|>"),
    ] {
        let at = memchr::memmem::find(&weights, unused.as_bytes()).unwrap();
        weights[at..][..mark.len()].copy_from_slice(mark.as_bytes());
    }
    let gateway = gateway(&models::provider("coder", "coder.gguf"));
    gateway.home.write("coder.gguf", weights);
    let request =
        json!({"model": "coder", "prompt": "one two", "suffix": " five", "max_tokens": 1});
    assert_eq!(gateway.post(PATH, request).json()["usage"]["prompt_tokens"], 3 + 3);
    assert_contains(gateway.post("/api/show", json!({"model": "coder"})).text(), "insert");
}

#[test]
fn a_request_can_have_its_model_unloaded_afterwards() {
    let gateway = gateway("");
    let request =
        json!({"model": MODEL, "prompt": "Hi", "options": {"num_predict": 1}, "keep_alive": 0});
    assert_contains(gateway.post("/api/generate", request).text(), r#""done":true"#);
    crate::support::wait_until("the model is unloaded", || gateway.log().contains("unloaded"));
    assert_eq!(gateway.get("/api/ps").json()["models"], json!([]));
}
