//! Calls whose cost is not in the bytes that passed.

use std::io::Read;
use std::net::TcpListener;
use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};

use super::rig::*;
use crate::gateway::server::Response;
use crate::support::server::{Reply, Server};
use crate::support::{assert_contains, wait_for};

const WORK: Duration = Duration::from_millis(1500);

/// Hangs up `after` the stream has shown `mark`, and returns what was booked.
fn hang_up(
    gateway: &Gateway,
    path: &str,
    mut request: Value,
    mark: &str,
    after: Duration,
) -> Value {
    let before = gateway.report("/v1/logs")[0].clone();
    request["stream"] = true.into();
    let mut stream = Response::read(gateway.open("POST", path, "", &request.to_string()));
    stream.until(mark);
    std::thread::sleep(after);
    drop(stream);
    wait_for("the hang-up", || {
        Some(gateway.report("/v1/logs")[0].clone()).filter(|it| *it != before)
    })
}

/// A Responses provider whose plain reply leaves 100,000 tokens stored, and whose streams stall.
fn responses() -> Server {
    Server::unchecked(|request| match request.json()["stream"] == true {
        true => Reply::stream("text/event-stream", |out| {
            let created = json!({"type": "response.created", "response": {"id": "resp_2"}});
            out.send(format!("event: response.created\ndata: {created}\n\n"))?;
            out.wait_for_hang_up();
            Ok(())
        }),
        false => {
            let usage = json!({"input_tokens": 99_000, "output_tokens": 1000});
            Reply::json(200, json!({"id": "resp_1", "store": true, "output": [], "usage": usage}))
        }
    })
}

fn gateway_before(url: &str, more: &str) -> Gateway {
    let more = format!("[providers.x]\nbase_url = '{url}/v1'\nmodels = ['gpt-6-sol']\n{more}");
    Gateway::on(&home(&provider(), &more))
}

#[test]
fn a_hang_up_is_billed_for_stored_turns_and_for_silent_reasoning() {
    let provider = responses();
    let gateway = gateway_before(&provider.url(), "api = 'responses'");
    let request =
        |id: Value| json!({"model": "gpt-6-sol", "input": "Go on", "previous_response_id": id});
    gateway.call("POST", "/v1/responses", "", request(Value::Null)).expect(200);
    let booked =
        |id: &str, after| hang_up(&gateway, "/v1/responses", request(id.into()), "resp_2", after);

    let known = booked("resp_1", WORK);
    assert!((100_000..100_100).contains(&known["prompt_tokens"].as_u64().unwrap()), "{known}");
    assert!(known["completion_tokens"].as_u64() >= Some(50), "{known}");
    let unknown = booked("resp_0", Duration::ZERO);
    assert!(unknown["prompt_tokens"].as_u64() > Some(200_000), "{unknown}");
}

#[test]
fn a_hang_up_is_billed_for_each_page_of_a_pdf() {
    let provider = provider();
    let gateway = Gateway::on(&home(&provider, ""));
    let pdf =
        format!("%PDF-1.4\n<</Type/Pages>>{}", format!("<</Type /Page>>{:200}", "").repeat(100));
    let data = format!("data:application/pdf;base64,{}", BASE64_STANDARD.encode(pdf));
    let file = json!({"type": "file", "file": {"filename": "a.pdf", "file_data": data}});
    let messages =
        json!([{"role": "user", "content": "stall"}, {"role": "user", "content": [file]}]);
    let request = json!({"model": "m", "messages": messages});
    let line = hang_up(&gateway, "/v1/chat/completions", request, "last", Duration::ZERO);
    assert_eq!(line["prompt_tokens"].as_u64().unwrap() / 1600, 100);
}

#[test]
fn a_call_that_fails_after_the_provider_has_worked_on_it_is_billed_and_not_sent_again() {
    let gives_up = Server::unchecked(|_| {
        std::thread::sleep(WORK);
        Reply::new(504, "text/html", "Gateway Time-out")
    });
    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = [gives_up.url(), format!("http://{}", hangs_up.local_addr().unwrap())];
    std::thread::spawn(move || {
        let (mut connection, _) = hangs_up.accept().unwrap();
        assert!(connection.read(&mut [0; 4096]).unwrap() > 0);
        std::thread::sleep(WORK);
    });
    for url in urls {
        let gateway = gateway_before(&url, "");
        assert!(gateway.chat_with("", ask("gpt-6-sol", "hello")).status >= 502);
        let line = &gateway.report("/v1/logs")[0];
        assert!(line["retries"] == 0 && line["cost_usd"].as_f64() > Some(0.0), "{line}");
    }
}

#[test]
fn a_plain_reply_to_a_request_for_a_stream_is_billed_once_as_it_reports() {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 100});
    let provider =
        Server::unchecked(move |_| Reply::json(200, json!({"choices": [], "usage": usage})));
    let gateway = gateway_before(&provider.url(), "");
    let mut request = ask("gpt-6-sol", "hello");
    request["stream"] = true.into();
    assert_contains(gateway.chat_with("", request).body, "plain JSON");
    assert_eq!(gateway.report("/v1/logs")[0]["completion_tokens"], 100);
    assert_eq!(provider.requests().len(), 1);
}
