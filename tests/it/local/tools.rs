//! Tool calls, JSON answers and reasoning from the 135M model, held to their grammars.

use serde_json::{Value, json};

use super::models::{self, MODEL, SETTINGS, asking, complete, fitting, gateway, provider, text};
use crate::gateway::server::{CHAT, MESSAGES, RESPONSES};
use crate::support::{Home, assert_contains};

const QUESTION: &str = "What is the weather in Paris?";

fn schema() -> Value {
    let properties =
        json!({ "city": { "type": "string", "maxLength": 12 }, "unit": { "enum": ["C", "F"] } });
    json!({ "type": "object", "properties": properties, "required": ["city", "unit"], "additionalProperties": false })
}

fn calling(parameters: Value, choice: &str) -> Value {
    let function =
        json!({ "name": "weather", "description": "Gets the weather", "parameters": parameters });
    let tools = json!([{ "type": "function", "function": function }]);
    asking(
        QUESTION,
        json!({ "tools": tools, "tool_choice": choice, "parallel_tool_calls": false, "max_tokens": 90 }),
    )
}

#[track_caller]
fn assert_fits(arguments: &Value) {
    let parsed =
        arguments.as_str().map_or(arguments.clone(), |text| serde_json::from_str(text).unwrap());
    assert!(
        parsed["city"].is_string() && (parsed["unit"] == "C" || parsed["unit"] == "F"),
        "{parsed}"
    );
    assert_eq!(parsed.as_object().unwrap().len(), 2);
}

#[test]
fn a_forced_call_fits_its_schema_in_all_three_formats_and_its_result_is_read() {
    let gateway = gateway("");
    let mut request = calling(schema(), "required");
    let choice = complete(&gateway, request.clone())["choices"][0].take();
    let call = &choice["message"]["tool_calls"][0];
    assert_eq!(
        (&choice["finish_reason"], &call["function"]["name"]),
        (&json!("tool_calls"), &json!("weather"))
    );
    assert_fits(&call["function"]["arguments"]);

    let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": "The weather in Paris is snowy." });
    request["messages"].as_array_mut().unwrap().extend([choice["message"].clone(), result]);
    (request["tool_choice"], request["max_tokens"]) = (json!("none"), json!(20));
    assert_contains(text(&complete(&gateway, request)), "snow");

    let tools =
        json!([{ "name": "weather", "description": "Gets the weather", "input_schema": schema() }]);
    let named = json!({ "tools": tools, "tool_choice": { "type": "tool", "name": "weather" }, "max_tokens": 90 });
    assert_fits(&gateway.post(MESSAGES, asking(QUESTION, named)).json()["content"][0]["input"]);

    let tools = json!([{ "type": "function", "name": "weather", "description": "Gets the weather", "parameters": schema() }]);
    let streamed = json!({ "model": MODEL, "input": QUESTION, "tools": tools, "tool_choice": "required", "stream": true });
    let events = gateway.post(RESPONSES, streamed).text();
    assert!(
        events.matches("event: response.function_call_arguments.delta").count() > 3,
        "{events}"
    );
}

#[test]
fn a_call_that_the_model_starts_itself_is_held_to_its_schema() {
    let mut request = calling(schema(), "auto");
    // An exchange to imitate makes even this model call.
    let function = json!({ "name": "weather", "arguments": r#"{"place": "Rome"}"# });
    request["messages"] = json!([
        { "role": "user", "content": "What is the weather in Rome?" },
        { "role": "assistant", "tool_calls": [{ "id": "a", "type": "function", "function": function }] },
        { "role": "tool", "tool_call_id": "a", "content": "Sunny" },
        { "role": "assistant", "content": "It is sunny." },
        { "role": "user", "content": QUESTION },
    ]);
    let completion = complete(&gateway(""), request);
    assert_fits(&completion["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]);
}

#[test]
fn a_response_format_is_enforced_and_an_impossible_schema_is_refused() {
    let gateway = gateway("");
    let format =
        |schema| asking(QUESTION, json!({ "response_format": fitting(schema), "max_tokens": 40 }));
    assert_fits(&text(&complete(&gateway, format(schema()))).into());

    let empty_range = json!({ "type": "integer", "minimum": 5, "maximum": 2 });
    for impossible in [empty_range.clone(), json!({ "$ref": "#" }), json!({ "$ref": "#/nowhere" })]
    {
        assert_contains(gateway.post(CHAT, format(impossible)).error(400), "cannot be enforced");
    }
    let parameters =
        json!({ "type": "object", "properties": { "a": empty_range }, "required": ["a"] });
    assert_contains(
        gateway.post(CHAT, calling(parameters.clone(), "required")).error(400),
        "tool weather",
    );
    let mut optional = calling(parameters, "auto");
    optional["max_tokens"] = json!(1);
    complete(&gateway, optional);
}

/// The model's file with a chat template that writes past calls as `call` says.
fn retrained(call: &str) -> Vec<u8> {
    let template = [
        "{{tools|tojson}}{%for m in messages%}<|im_start|>{{m.role}}\n{{m.content}}\
         {%for c in m.tool_calls%}{%set f=c.function%}",
        call,
        "{%endfor%}<|im_end|>\n{%endfor%}<|im_start|>assistant\n",
        if call.contains("<|channel|>") { "" } else { "{#</think>#}" },
    ];
    with_template(&template.concat())
}

/// A comment pads `template` to the length of the one that it replaces.
fn with_template(template: &str) -> Vec<u8> {
    let mut weights = models::weights();
    let key = b"tokenizer.chat_template";
    let at = memchr::memmem::find(&weights, key).unwrap() + key.len() + 4;
    let length = u64::from_le_bytes(weights[at..][..8].try_into().unwrap()) as usize;
    let padding = " ".repeat(length - template.len() - 4);
    weights[at + 8..][..length].copy_from_slice(format!("{template}{{#{padding}#}}").as_bytes());
    weights
}

#[test]
fn an_agent_without_thinking_tells_a_local_model_not_to_reason() {
    let home = Home::new();
    home.write("config.toml", format!("{SETTINGS}{}", provider("qwen", "qwen.gguf")));
    home.write("qwen.gguf", with_template("{{raise_exception('thinks: '~enable_thinking)}}"));
    assert_contains(home.run(&["run", "--model", "qwen", "Hi"]).failed(), "thinks: False");
}

#[test]
fn each_family_s_call_syntax_is_enforced_after_reasoning_within_its_budget() {
    let families = [
        ("hermes", "<tool_call>{{f|tojson}}</tool_call>"),
        ("qwen", "<tool_call><function={{f.name}}><parameter=a>"),
        ("gemma", "<|tool_call>call:{{f.name}}{a:1}response:{{f.name}}"),
        ("llama", r#"{"name":"{{f.name}}","parameters":{{f.arguments|tojson}} }"#),
        ("mistral", "[TOOL_CALLS][{{f|tojson}}]"),
        ("harmony", "to=functions.{{f.name}}{#<|channel|>analysis<|message|>#}"),
        ("ministral", "[TOOL_CALLS]{{f.name}}[ARGS]{{f.arguments|tojson}}"),
    ];
    let providers = families.map(|(name, _)| provider(name, format!("{name}.gguf")));
    let gateway = gateway(&format!("n_ctx = 512\n{}", providers.concat()));
    for (name, call) in families {
        gateway.home.write(format!("{name}.gguf"), retrained(call));
        let mut request = json!({
            "model": name,
            "tools": [{ "name": "weather", "input_schema": schema() }],
            "tool_choice": { "type": "tool", "name": "weather" },
            "max_tokens": 90,
        });
        if name == "hermes" {
            request["thinking"] = json!({ "type": "enabled", "budget_tokens": 8 });
        }
        let message = gateway.post(MESSAGES, asking(QUESTION, request)).json();
        let blocks = message["content"].as_array().unwrap_or_else(|| panic!("{name}: {message}"));
        assert_fits(&blocks.last().unwrap()["input"]);
        assert_eq!(
            blocks[0]["type"],
            if name == "hermes" { "thinking" } else { "tool_use" },
            "{message}"
        );
    }
}

#[test]
fn a_long_chain_of_references_is_followed_up_to_a_limit_and_overflows_no_stack() {
    let gateway = gateway("");
    let request = |length: usize| {
        let link = |n: usize| (n.to_string(), json!({ "$ref": format!("#/$defs/{}", n + 1) }));
        let end = (length.to_string(), json!({ "const": "end" }));
        let chain: Value = (0..length).map(link).chain([end]).collect();
        let properties = json!({ "a": { "$ref": "#/$defs/0" } });
        let mut request = calling(
            json!({ "properties": properties, "required": ["a"], "$defs": chain }),
            "required",
        );
        // With this many tools, the prompt holds their signatures and not their schemas.
        let other = |name| json!({ "type": "function", "function": { "name": name } });
        request["tools"].as_array_mut().unwrap().extend(["b", "c", "d", "e"].map(other));
        request["tool_choice"] = json!({ "type": "function", "function": { "name": "weather" } });
        request
    };
    assert_contains(gateway.post(CHAT, request(5000)).error(400), "the limit is 10000");
    assert_contains(complete(&gateway, request(4990)).to_string(), r#"\"end\""#);
}

#[test]
fn a_number_has_at_most_twenty_digits_and_a_string_of_digits_has_its_length() {
    let gateway = gateway("");
    let ask = |value: Value, seed: u32| {
        let schema = json!({ "type": "object", "properties": { "n": value }, "required": ["n"] });
        let more = json!({ "response_format": models::fitting(schema), "max_tokens": 80, "temperature": 0.7, "seed": seed });
        let answer = models::complete(&gateway, asking("Write 1 and then a hundred zeros.", more));
        assert_eq!(answer["choices"][0]["finish_reason"], "stop", "{answer}");
        assert_eq!(models::text(&answer).matches(':').count(), 1, "a key was invented: {answer}");
        models::text(&answer).chars().filter(char::is_ascii_digit).count()
    };
    let lengths: Vec<_> = (0..6).map(|seed| ask(json!({ "type": "integer" }), seed)).collect();
    assert_eq!(lengths.iter().max(), Some(&20), "{lengths:?}");
    assert_eq!(ask(json!({ "type": "string", "pattern": "^[0-9]{30}$" }), 0), 30);
}

#[test]
fn a_pattern_that_no_grammar_can_follow_is_ignored_and_the_rest_of_its_schema_holds() {
    let properties = json!({
        "file": { "type": "string", "pattern": r"^(?!\.)[a-z.]+$", "maxLength": 8 },
        "pattern": { "type": "string", "pattern": "^x[0-9]$" },
    });
    let schema =
        json!({ "type": "object", "properties": properties, "required": ["file", "pattern"] });
    let tools = json!([{ "name": "find", "input_schema": schema }]);
    let more = json!({ "tools": tools, "tool_choice": { "type": "any" }, "max_tokens": 90 });
    let message = gateway("").post(MESSAGES, asking("Find notes.", more)).json();
    let input = &message["content"][0]["input"];
    assert!(input["file"].as_str().is_some_and(|file| file.len() <= 8), "{message}");
    assert!(input["pattern"].as_str().is_some_and(|it| it.starts_with('x') && it.len() == 2));
}
