//! Requests rendered, and answers parsed, in each family's syntax.

use serde_json::json;

use super::template::Prompt;
use super::{BREAK, Guard, Template};
use crate::chat::{
    Block, Content, Message, Reasoning, Reply, Request, Role, Tool, ToolCall, ToolChoice,
    ToolResult,
};

const HERMES: &str = r#"<tool_call>{{ "\n" }}{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}{{ "\n" }}</tool_call>"#;
const LLAMA_3: &str = r#"{% if m.tool_calls | length > 1 %}{{ raise_exception("one call only") }}{% endif %}{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#;
const MISTRAL_LIST: &str = r#"{% if call.id | length != 9 %}{{ raise_exception("bad id") }}{% endif %}[TOOL_CALLS] [{{ f | tojson }}]"#;
const MISTRAL_TAGS: &str = "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}";
/// Like Gemma's: no tools, no system role, and roles must alternate.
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
    let parameters = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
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
    Template::new(Some(source), "", "", u64::MAX).unwrap().render(request, &guard).unwrap()
}

/// Parses `answer` whole, cut in two at every character, and a character at a time.
#[track_caller]
fn check(source: &str, answer: &str, expected: &[&str]) {
    let halves =
        answer.char_indices().map(|(at, _)| <[&str; 2]>::from(answer.split_at(at)).to_vec());
    for pieces in halves.chain([answer.split_inclusive(|_| true).collect()]) {
        let mut parser = render(source, &request(vec![Message::user("Hi")])).parser;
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
    assert_eq!(render(&with_tools(HERMES, ""), &forced).parser.open_thought(), None);
    let thoughtful = Request { reasoning: Some(Reasoning::Budget(50)), ..forced };
    let prompt = render(&with_tools(HERMES, ""), &thoughtful);
    assert_eq!(
        (prompt.parser.open_thought(), prompt.thinking_budget),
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
    let template = Template::new(None, "", "", 1).unwrap();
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
}
