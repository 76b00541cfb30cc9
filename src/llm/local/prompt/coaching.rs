//! The built-in tool format as a very small model needs it.
//!
//! Such a model imitates what it sees and follows no instruction. So it is shown short signatures
//! in place of schemas, a few exchanges to imitate, and no tag that it should not write itself.

use serde_json::{Value, json};

use super::builtin;
use super::history::{self, Call, Turn};

/// Up to this many tools, whole schemas help more than their length hurts.
const FEW_TOOLS: usize = 4;

/// After a result the model would call again, for ever. Started with this word, it reports instead.
pub const REPORT_OPENING: &str = "The";

pub fn rewrite(mut turns: Vec<Turn>, tools: &[Value]) -> Vec<Turn> {
    let first = turns.iter().take_while(|turn| turn.role == "system").count();
    for turn in turns.iter_mut().filter(|turn| turn.role == "user") {
        // The agent's notes stay in the user's turn: after a system turn, the examples are forgotten.
        if let Some(tagged) = turn.text.strip_prefix("<context>") {
            turn.text = tagged.replacen("</context>\n", "\n", 1);
        }
    }
    turns.splice(first..first, examples(tools));
    let coached = builtin::spell_out(turns, |text| {
        format!("Tool result:\n{}\n\nNow tell me, in your own words.", text.trim_end())
    });
    let listing = match tools.len() {
        0 => return coached,
        1..=FEW_TOOLS => builtin::schemas(tools),
        _ => tools.iter().map(signature).collect::<Vec<_>>().join("\n"),
    };
    history::instruct(coached, builtin::instructions(&listing))
}

/// Such as `read_file(path, limit?): Read a text file.`
fn signature(tool: &Value) -> String {
    let Value::Object(function) = &tool["function"] else { return String::new() };
    let text = |key: &str| function.get(key).and_then(Value::as_str).unwrap_or_default();
    let schema = &tool["function"]["parameters"];
    let required = |name: &str| {
        schema["required"].as_array().is_some_and(|names| names.contains(&name.into()))
    };
    let names =
        schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
    let names: Vec<String> =
        names.map(|name| format!("{name}{}", if required(name) { "" } else { "?" })).collect();
    let purpose = text("description").lines().next().unwrap_or_default();
    let purpose = purpose.split_inclusive(". ").next().unwrap_or_default().trim_end();
    format!("{}({}): {purpose}", text("name"), names.join(", "))
}

/// Exchanges that use the agent's commonest tools, as far as those are on offer. Saying what it
/// will do before it calls lets the model choose a tool by meaning, not by habit.
fn examples(tools: &[Value]) -> Vec<Turn> {
    let chat = |question: &str, answer: &str| {
        vec![Turn::new("user", question), Turn::new("assistant", answer)]
    };
    let task = |[question, plan, name, result, answer]: [&str; 5], arguments: Value| {
        let fits = |function: &Value| {
            let mut keys = arguments.as_object().into_iter().flat_map(|arguments| arguments.keys());
            function["name"] == name
                && keys.all(|key| function["parameters"]["properties"].get(key).is_some())
        };
        if !tools.iter().any(|tool| fits(&tool["function"])) {
            return Vec::new();
        }
        let call = Call { id: String::new(), name: name.into(), arguments };
        vec![
            Turn::new("user", question),
            Turn { calls: vec![call], ..Turn::new("assistant", plan) },
            Turn::new("tool", result),
            Turn::new("assistant", answer),
        ]
    };
    const READ: &str = "I will read the file.";
    let examples = [
        task(
            [
                "What is in the file todo.md?",
                READ,
                "read_file",
                "Water the plants.",
                "It says: Water the plants.",
            ],
            json!({ "path": "todo.md" }),
        ),
        chat("What is the largest planet?", "Jupiter is the largest planet."),
        task(
            [
                "Run `echo good day`",
                "I will run the command with bash.",
                "bash",
                "good day",
                "It printed: good day",
            ],
            json!({ "command": "echo good day" }),
        ),
        task(
            [
                "Save the text good luck to wish.txt",
                "I will write the file.",
                "write_file",
                "Wrote wish.txt",
                "I saved it to wish.txt.",
            ],
            json!({ "path": "wish.txt", "content": "good luck" }),
        ),
        task(
            [
                "Use the read_file tool on wish.txt",
                READ,
                "read_file",
                "good luck",
                "The file says: good luck",
            ],
            json!({ "path": "wish.txt" }),
        ),
        chat("Say good morning in Spanish.", "Buenos días."),
        task(
            [
                "Which files are in this folder?",
                "I will run ls with bash.",
                "bash",
                "app.cfg\ntodo.md",
                "The files are app.cfg and todo.md.",
            ],
            json!({ "command": "ls" }),
        ),
        task(
            [
                "Read app.cfg and tell me the port.",
                READ,
                "read_file",
                "host = example\nport = 8125",
                "The port is 8125.",
            ],
            json!({ "path": "app.cfg" }),
        ),
        chat("Thanks. Now a new topic.", "Sure."),
    ]
    .concat();
    if examples.iter().any(|turn| turn.role == "tool") { examples } else { Vec::new() }
}
