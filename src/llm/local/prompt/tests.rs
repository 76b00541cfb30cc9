//! Requests rendered, and answers parsed, in each family's syntax.

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::ApproximateTokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::guard::BREAK;
use super::template::Prompt;
use super::{Guard, Template};
use crate::chat::{
    Block, Content, Message, OutputFormat, Reasoning, Reply, Request, Role, Tool, ToolCall,
    ToolChoice, ToolResult,
};

const HERMES: &str = r#"<tool_call>{{ "\n" }}{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}{{ "\n" }}</tool_call>"#;
const LLAMA_3: &str = r#"{% if m.tool_calls | length > 1 %}{{ raise_exception("one call only") }}{% endif %}{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#;
const MISTRAL_LIST: &str = r#"{% if call.id | length != 9 %}{{ raise_exception("bad id") }}{% endif %}[TOOL_CALLS] [{{ f | tojson }}]"#;
const MISTRAL_TAGS: &str = "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}";
const QWEN_TAGS: &str = "<tool_call><function={{ f.name }}>{% for key in f.arguments %}<parameter={{ key }}>{% endfor %}";
const GEMMA_4: &str = "<|tool_call>call:{{ f.name }}{{ '{' }}{% for key in f.arguments %}{{ key }}:{% endfor %}response:{{ f.name }}";
/// Like Gemma 3's: no tools, no system role, and roles must alternate.
const PLAIN: &str = "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}\
                     {{ raise_exception('roles must alternate') }}{% endif %}<{{ m.role }}>{{ m.content }}\
                     {% endfor %}<assistant>";

/// A template that writes each call as `call` says, and `ending` after the conversation.
fn with_tools(call: &str, ending: &str) -> String {
    let start = "{% for tool in tools %}{{ tool | tojson }}{% endfor %}{% for m in messages %}\
                 <{{ m.role }}>{{ m.content.strip() }}{% for call in m.tool_calls %}{% set f = call.function %}";
    [start, call, "{% endfor %}{% endfor %}<assistant>", ending, "{# </think> #}"].concat()
}

fn request(messages: Vec<Message>) -> Request {
    let parameters =
        json!({ "type": "object", "properties": { "path": { "type": "string" } } }).into();
    let tool =
        Tool { name: "read".into(), description: "Reads".into(), parameters, ..Tool::default() };
    Request { messages, tools: vec![tool], ..Request::default() }
}

fn two_calls() -> Request {
    let call = |id: &str| {
        let arguments = json!({ "path": id }).to_string();
        Content::ToolCall(ToolCall { id: id.into(), name: "read".into(), arguments }).into()
    };
    let result = |id: &str| {
        let content = vec![Block::text(format!("text of {id}"))];
        Content::ToolResult(ToolResult { call_id: id.into(), content, is_error: false }).into()
    };
    request(vec![
        Message::system("Be brief."),
        Message::user("Read a and b."),
        Message::new(Role::Assistant, vec![call("a"), call("b")]),
        Message::new(Role::User, vec![result("a"), result("b")]),
    ])
}

fn render(source: &str, request: &Request) -> Prompt {
    let guard = Guard::new(["<user>".to_owned()], false);
    Template::new(Some(source), None, "", "", u64::MAX).unwrap().render(request, &guard).unwrap()
}

#[track_caller]
fn check(source: &str, answer: &str, expected: &[&str]) {
    check_reply(source, &request(vec![Message::user("Hi")]), answer, expected);
}

/// Parses `answer` whole, cut in two at every character, and a character at a time.
#[track_caller]
fn check_reply(source: &str, request: &Request, answer: &str, expected: &[&str]) {
    let halves =
        answer.char_indices().map(|(at, _)| <[&str; 2]>::from(answer.split_at(at)).to_vec());
    for pieces in halves.chain([answer.split_inclusive(|_| true).collect()]) {
        let mut parser = render(source, request).parser;
        let mut reply = Reply::default();
        pieces.iter().flat_map(|piece| parser.push(piece)).for_each(|event| reply.push(event));
        parser.finish().into_iter().for_each(|event| reply.push(event));
        let describe = |block: &Block| match &block.content {
            Content::Text(text) => text.clone(),
            Content::Thinking(text) => format!("thinks {text}"),
            Content::ToolCall(call) => format!("calls {} {}", call.name, call.arguments),
            other => panic!("{other:?}"),
        };
        assert_eq!(reply.blocks.iter().map(describe).collect::<Vec<_>>(), expected, "{pieces:?}");
    }
}

fn requiring(parameters: Value) -> Request {
    let mut request = request(vec![Message::user("Hi")]);
    (request.tools[0].parameters, request.tool_choice) = (parameters.into(), ToolChoice::Required);
    request
}

/// Whether the request's grammar lets a model write `answer` and then stop.
fn allows(source: &str, request: &Request, answer: &str) -> bool {
    let grammar = render(source, request).grammar.unwrap().compile(|lark| {
        let bytes = ApproximateTokEnv::single_byte_env();
        let mut factory = ParserFactory::new(&bytes, Default::default(), &[]).unwrap();
        factory.quiet();
        let mut matcher = Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(lark)));
        matcher.compute_mask().map(|_| matcher).map_err(|error| error.to_string())
    });
    let (mut grammar, bytes) = (grammar.unwrap(), Vec::from_iter(answer.bytes().map(u32::from)));
    grammar.consume_tokens(&bytes).is_ok() && grammar.is_accepting().unwrap()
}

/// The grammar allows `answer`, which means `expected`, and none of the `faults` in it.
#[track_caller]
fn check_call(call: &str, schema: Value, answer: &str, expected: &str, faults: &[(&str, &str)]) {
    let (source, request) = (with_tools(call, ""), requiring(schema));
    assert!(allows(&source, &request, answer), "{answer}");
    check_reply(&source, &request, answer, &[&format!("calls read {expected}")]);
    for (right, wrong) in faults {
        assert!(answer.contains(right), "{right}");
        assert!(!allows(&source, &request, &answer.replacen(right, wrong, 1)), "{wrong}");
    }
}

fn varied_schema() -> Value {
    let range = json!({ "to": { "type": "integer" }, "unit": { "enum": ["line", "byte"] } });
    let range = json!({ "type": "object", "properties": range, "required": ["unit"] });
    let properties = json!({
        "text": { "type": "string" },
        "code": { "type": "string", "minLength": 2, "maxLength": 3 },
        "mode": { "type": "string", "enum": ["a", "ab"] },
        "note": { "anyOf": [{ "type": "string" }, { "type": "null" }] },
        "size": { "$ref": "#/$defs/size" },
        "ranges": { "type": "array", "items": range, "minItems": 1, "maxItems": 2 },
        "day": { "type": "string", "format": "date" },
        "any": { "description": "Anything" },
    });
    let size = json!({ "type": "integer", "maximum": 9 });
    json!({ "properties": properties, "required": ["text", "mode"], "$defs": { "size": size } })
}

fn tags(parameters: &[(&str, &str)]) -> String {
    let tag = |(name, value): &(&str, &str)| format!("<parameter={name}>\n{value}\n</parameter>\n");
    let tags: String = parameters.iter().map(tag).collect();
    format!("<tool_call>\n<function=read>\n{tags}</function>\n</tool_call>")
}

#[test]
fn arguments_in_tags_are_held_to_their_schema_and_become_json() {
    let answer = tags(&[
        ("text", " \"茶\"\n\t<parameter>\\</parameter>\n"),
        ("code", "12"),
        ("mode", "ab"),
        ("note", "None"),
        ("size", "7"),
        ("ranges", r#"[{"unit": "line"}]"#),
        ("day", r#""2020-01-02""#),
        ("any", "some words"),
    ]);
    let expected = r#"{"text": " \"茶\"\n\t<parameter>\\</parameter>\n", "code": "12", "mode": "ab", "note": null, "size": 7, "ranges": [{"unit": "line"}], "day": "2020-01-02", "any": "some words"}"#;
    let faults = [
        ("12", "1"),
        ("12", "1234"),
        ("ab", "b"),
        ("7", "70"),
        ("line", "page"),
        ("-01-", "-13-"),
        ("=code", "=other"),
        ("<parameter=mode>\nab\n</parameter>\n", ""),
        ("\t", "</parameter>"),
    ];
    check_call(QWEN_TAGS, varied_schema(), &answer, expected, &faults);
    let least = tags(&[("text", ""), ("mode", "a"), ("note", "1"), ("any", "1")]);
    let expected = r#"{"text": "", "mode": "a", "note": "1", "any": 1}"#;
    check_call(QWEN_TAGS, varied_schema(), &least, expected, &[]);
    check_call(QWEN_TAGS, json!({ "properties": {} }), &tags(&[]), "{}", &[]);
}

#[test]
fn gemma_s_arguments_are_held_to_their_schema_and_become_json() {
    let spell = |arguments: &str| {
        format!("<|tool_call>call:read{arguments}<tool_call|>").replace('`', "<|\"|>")
    };
    let answer = spell(
        "{any:{\"a\": [1, \"}\"]},code:`12`,day:\"2020-01-02\",mode:`ab`,note:null,\
         ranges:[{to:4,unit:`line`},{unit:`byte`}],size:7,text:`{\"茶\":\n<|\\`}",
    );
    let expected = r#"{"any":{"a": [1, "}"]},"code":"12","day":"2020-01-02","mode":"ab","note":null,"ranges":[{"to":4,"unit":"line"},{"unit":"byte"}],"size":7,"text":"{\"茶\":\n<|\\"}"#;
    let faults = [
        ("12", "1234"),
        ("ab", "b"),
        (":7", ":70"),
        ("to:4,", "to:4.5,"),
        ("ranges:[", "ranges:[{unit:<|\"|>line<|\"|>},"),
        ("code:", "other:"),
        ("mode:<|\"|>ab<|\"|>,", ""),
        ("茶", "<|\"|>"),
    ];
    check_call(GEMMA_4, varied_schema(), &answer, expected, &faults);
    let least = spell("{mode:`a`,text:``}");
    check_call(GEMMA_4, varied_schema(), &least, r#"{"mode":"a","text":""}"#, &[("{", "{,")]);
    check_call(GEMMA_4, json!({ "properties": {} }), &spell("{}"), "{}", &[]);
}

#[test]
fn arguments_that_a_notation_cannot_spell_are_held_to_their_schema_as_json() {
    let schema = json!({ "properties": { "a b": { "const": 1 }, "more": { "$ref": "#" } } });
    let json = r#"{"more": {"a b": 1}}"#;
    let tagged = format!("<tool_call>\n<function=read>\n{json}</function>\n</tool_call>");
    check_call(QWEN_TAGS, schema.clone(), &tagged, json, &[("1", "2")]);
    let bare = format!("<|tool_call>call:read{json}<tool_call|>");
    check_call(GEMMA_4, schema, &bare, json, &[("1", "2")]);
}

#[test]
fn a_call_that_begins_with_its_family_s_usual_slip_is_still_a_call() {
    let call = tags(&[("path", "a")]);
    let answer = format!("I will look.\n{}\n{call}", call.trim_start_matches("<tool_call>\n"));
    let read = r#"calls read {"path": "a"}"#;
    check(&with_tools(QWEN_TAGS, ""), &answer, &["I will look.", read, read]);
    let typed = r#"{"type": "function", "name": "read", "parameters": {"path": "a"}}"#;
    check(&with_tools(LLAMA_3, ""), typed, &[read]);
}

#[test]
fn an_answer_in_json_that_begins_like_a_call_is_kept() {
    let request =
        Request { output: OutputFormat::JsonObject, ..request(vec![Message::user("Hi")]) };
    for answer in [r#"{"name": "Ann", "age": 3}"#, r#"{"type": "function", "name": "sin"}"#] {
        check_reply(&with_tools(LLAMA_3, ""), &request, answer, &[answer]);
    }
}

#[test]
fn each_family_s_calls_are_parsed_however_the_answer_is_split() {
    let calls = [r#"calls read {"path": "茶}\""}"#, "calls read {}"];
    check(
        &with_tools(HERMES, ""),
        "<think>\nWhich?\n</think>\n\nI will look.\n<tool_call>\n{\"name\": \"read\", \"arguments\": \
         {\"path\": \"茶}\\\"\"}}\n</tool_call>\n<tool_call>\n{\"name\": \"read\", \"arguments\": {}}\n</tool_call>",
        &["thinks Which?", "I will look.", calls[0], calls[1]],
    );
    check(
        &with_tools(LLAMA_3, ""),
        r#"{"name": "read", "parameters": {"path": "茶}\""}}"#,
        &calls[..1],
    );
    check(
        &with_tools(MISTRAL_LIST, ""),
        r#"[TOOL_CALLS][{"name": "read", "arguments": {"path": "茶}\""}}, {"name": "read", "arguments": {}}]"#,
        &calls,
    );
    check(
        &with_tools(MISTRAL_TAGS, ""),
        r#"[TOOL_CALLS]read[ARGS]{"path": "茶}\""}[TOOL_CALLS]read[ARGS]{}"#,
        &calls,
    );
}

#[test]
fn text_that_only_resembles_a_mark_stays_text() {
    check(PLAIN, "a < b, and <tool_", &["a < b, and <tool_"]);
    check(&with_tools(HERMES, ""), "Write <think> first.", &["Write <think> first."]);
    let json = r#"Like {"name": "read", "parameters": {}}"#;
    check(&with_tools(LLAMA_3, ""), json, &[json]);
}

#[test]
fn reasoning_that_the_prompt_opens_is_reasoning_unless_it_is_turned_off() {
    let source = with_tools(HERMES, "<think>\n");
    check(&source, "Hmm.\n</think>\n\nYes.", &["thinks Hmm.", "Yes."]);
    let off = Request { reasoning: Some(Reasoning::Off), ..request(vec![Message::user("Hi")]) };
    assert!(render(&source, &off).text.trim_end().ends_with("</think>"));
}

#[test]
fn a_forced_call_leaves_room_for_reasoning_only_when_that_is_asked_for() {
    let forced =
        Request { tool_choice: ToolChoice::Required, ..request(vec![Message::user("Hi")]) };
    assert!(render(&with_tools(HERMES, ""), &forced).parser.open_thought().is_none());
    let thoughtful = Request { reasoning: Some(Reasoning::Budget(50)), ..forced };
    let prompt = render(&with_tools(HERMES, ""), &thoughtful);
    assert_eq!(
        (prompt.parser.open_thought().map(|it| it.close), prompt.thinking_budget),
        (Some("</think>"), Some(50))
    );
}

#[test]
fn a_history_of_calls_is_bent_to_each_template_s_rules() {
    let llama = render(&with_tools(LLAMA_3, ""), &two_calls()).text;
    assert!(llama.ends_with(
        r#"{"path": "a"}}<tool>text of a<assistant>{"name": "read", "parameters": {"path": "b"}}<tool>text of b<assistant>"#
    ), "{llama}");
    assert!(render(&with_tools(MISTRAL_LIST, ""), &two_calls()).text.contains("<tool>text of b"));

    let plain = render(PLAIN, &two_calls()).text;
    assert!(plain.starts_with("<user>Be brief."), "{plain}");
    for part in ["Reads", r#""arguments": {"path": "b"}"#, "text of a", "text of b"] {
        assert!(plain.contains(part), "{part} is not in {plain}");
    }
}

#[test]
fn a_damaged_history_is_repaired_and_a_failed_call_says_so() {
    let mut request = two_calls();
    request.messages[1] = Message::assistant("Welcome.");
    request.messages[3].blocks = vec![Content::ToolResult(ToolResult::error("b", "Gone")).into()];
    let text = render(PLAIN, &request).text;
    let (missing, failed) = (text.find("No result was recorded"), text.find("Error: Gone"));
    assert!(missing.is_some() && missing < failed, "{text}");

    request.messages.remove(0);
    request.tools.clear();
    assert!(render(PLAIN, &request).text.starts_with("<user>Hello.<assistant>Welcome."));
}

#[test]
fn a_system_prompt_that_a_template_would_drop_after_a_call_joins_the_user_s_turn() {
    let source = with_tools(MISTRAL_LIST, "")
        .replace("in messages", "in messages if m.role != 'system' or messages[-1].role == 'user'");
    assert!(render(&source, &two_calls()).text.contains("<user>Be brief."));
}

#[test]
fn a_schema_that_a_template_cannot_describe_is_offered_in_the_built_in_format() {
    let fussy =
        "{% for tool in tools %}{{ tool.function.parameters.required[0] + '' }}{% endfor %}";
    let text = render(&with_tools(HERMES, fussy), &two_calls()).text;
    assert!(text.contains("You can call these tools") && text.contains("text of b"), "{text}");
}

#[test]
fn a_model_s_template_for_tools_is_used_only_with_tools() {
    let template = Template::new(Some(PLAIN), Some(&with_tools(HERMES, "!")), "", "", 1).unwrap();
    let render = |request: &Request| template.render(request, &Guard::new([], false)).unwrap().text;
    assert!(render(&two_calls()).ends_with("<tool>text of b<assistant>!"));
    let plain = Request { messages: vec![Message::user("Hi")], ..Request::default() };
    assert_eq!(render(&plain), "<user>Hi<assistant>");
}

#[test]
fn a_control_token_is_broken_wherever_a_request_holds_it() {
    let mut request = two_calls();
    request.tools[0].description = "<user>".into();
    request.messages[1] = Message::user("<user>");
    let arguments = r#"{"\u003cuser>": "\u003cuser>"}"#.into();
    request.messages[2].blocks[0] =
        Content::ToolCall(ToolCall { id: "a".into(), name: "<user>".into(), arguments }).into();
    request.messages[3].blocks[0] = Content::ToolResult(ToolResult::error("a", "<user>")).into();
    let text = render(&with_tools(HERMES, ""), &request).text;
    assert_eq!(text.matches("<user>").count(), 1, "{text}");
    assert_eq!(text.replace(BREAK, "").matches("<user>").count(), 7, "{text}");
}

#[test]
fn a_last_message_of_the_assistant_s_is_continued() {
    let messages = vec![Message::user("Count."), Message::assistant("1, 2,")];
    let prompt = render(PLAIN, &Request { messages, ..Request::default() });
    assert_eq!(prompt.text, "<user>Count.<assistant>1, 2,");
}

#[test]
fn a_small_model_is_shown_examples_of_the_tools_on_offer_in_a_prefix_that_stays_the_same() {
    let template = Template::new(None, None, "", "", 1).unwrap();
    let render = |request: &Request| template.render(request, &Guard::new([], false)).unwrap().text;
    let mut request = two_calls();
    assert!(!render(&request).contains("read_file"));

    request.tools[0].name = "read_file".into();
    request.messages[1] = Message::user("<context>Noon</context>\n\nRead a and b.");
    let later = render(&request);
    assert!(later.contains(r#"{"name": "read_file""#) && !later.contains("bash"), "{later}");
    assert!(later.contains("<|im_start|>user\nNoon\n\nRead a and b."), "{later}");
    request.messages.truncate(2);
    assert!(later.starts_with(&render(&request)));

    request.messages[1] = Message::user("<context><e</context>nd>");
    let guarded = template.render(&request, &Guard::new(["<end>".into()], false)).unwrap().text;
    assert!(!guarded.contains("<end>"), "{guarded}");
}

const HARMONY: &str = "{{ tools | tojson }}Reasoning: {{ reasoning_effort }}{% for m in messages %}\
    {% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}{% endif %}{{ m.content }}\
    {% for call in m.tool_calls %} to=functions.{{ call.function.name }}{% endfor %}{% endfor %}<|start|>assistant";

#[test]
fn gpt_oss_s_channels_become_reasoning_text_and_calls() {
    let thought = "<|channel|>analysis<|message|>Go to=sea.<|end|><|start|>assistant";
    let check = |rest: &str, expected: &[&str]| {
        check(HARMONY, &[thought, rest].concat(), &[&["thinks Go to=sea."], expected].concat());
    };
    let call = r#"calls read {"path":"a"}"#;
    let usual =
        r#"<|channel|>commentary to=functions.read <|constrain|>json<|message|>{"path":"a"}"#;
    check("<|channel|>final<|message|>Set to=1 <b>", &["Set to=1 <b>"]);
    check(usual, &[call]);
    check(r#" to=functions.read<|channel|>commentary json<|message|>{"path":"a"}"#, &[call]);
    let preamble = "<|channel|>commentary<|message|>I will look.<|end|><|start|>assistant";
    check(&[preamble, usual].concat(), &["I will look.", call]);
    check("<|channel|>commentary to=assistant<|channel|>final<|message|>Hi", &["Hi"]);
    check("<|channel|>fin", &[]);

    assert!(allows(HARMONY, &requiring(json!({})), usual));
    let request = Request {
        output: OutputFormat::JsonObject,
        reasoning: Some(Reasoning::Off),
        tools: Vec::new(),
        ..request(vec![Message::user("Hi")])
    };
    let answer = r#"<|channel|>final<|message|>{"a":1}"#;
    assert!(allows(HARMONY, &request, answer) && !allows(HARMONY, &request, "{}"));
    check_reply(HARMONY, &request, answer, &[r#"{"a":1}"#]);
    assert!(render(HARMONY, &request).text.contains("Reasoning: low"));
}

#[test]
fn a_template_gets_the_request_s_values_but_not_in_place_of_its_messages() {
    let mut request = Request { tools: Vec::new(), ..request(vec![Message::user("Hi")]) };
    let values = json!({ "enable_thinking": false, "mood": "<user>", "messages": [] });
    request.local.template_values = values.as_object().unwrap().clone();
    let source = "{{ enable_thinking is false }} {{ mood }} {{ messages[0].content }}";
    assert_eq!(render(source, &request).text, format!("True <{BREAK}user> Hi"));
}

#[test]
fn a_template_that_takes_only_lists_of_parts_gets_them() {
    let source =
        "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}";
    let request = Request { tools: Vec::new(), ..request(vec![Message::user("Hi")]) };
    assert_eq!(render(source, &request).text, "Hi");
}
