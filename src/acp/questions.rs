//! Puts a tool's request for approval, or the model's questions, to the user of the editor.

use agent_client_protocol::v1::schema::{
    CreateElicitationRequest, ElicitationAction, ElicitationContentValue, ElicitationFormMode,
    ElicitationSchema, ElicitationSessionScope, EnumOption, MultiSelectPropertySchema,
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    StringPropertySchema, ToolCallUpdate,
};
use serde_json::{Map, Value};

use super::editor::Editor;
use crate::protocol::wire::{AskOption, AskQuestion};

const NO: &str = "No";
const DECLINED: &str = "The user chose not to answer.";
pub const ANSWER_FOLLOWS: &str = "The user sees the questions, and answers in a message. If none \
    follows this, end your turn and wait for it.";

pub enum Reply {
    Given(String),
    /// The editor did not put the question, or the user closed it. It counts as this, if at all.
    Dismissed(&'static str),
}

/// The label of the chosen option.
pub async fn approval(editor: Editor, call: ToolCallUpdate, offered: Vec<AskOption>) -> Reply {
    let option = |AskOption { label, description }: &AskOption| match label.as_str() {
        "Once" => PermissionOption::new("Once", "Allow", PermissionOptionKind::AllowOnce),
        "Always" => {
            let name = format!("Always allow. {description}");
            PermissionOption::new("Always", name, PermissionOptionKind::AllowAlways)
        }
        _ => PermissionOption::new(NO, "Refuse", PermissionOptionKind::RejectOnce),
    };
    let options = offered.iter().map(option).collect();
    let request = RequestPermissionRequest::new(editor.session_id(), call, options);
    let chosen =
        match editor.connection.send_request(request).block_task().await.map(|it| it.outcome) {
            Ok(RequestPermissionOutcome::Selected(chosen)) => chosen.option_id.to_string(),
            _ => return Reply::Dismissed(NO),
        };
    let is_offered = offered.iter().any(|option| option.label == chosen);
    Reply::Given(if is_offered { chosen } else { NO.to_owned() })
}

pub fn has_forms(editor: &Editor) -> bool {
    editor.capabilities.elicitation.as_ref().is_some_and(|it| it.form.is_some())
}

/// A JSON object from each question to its answer.
pub async fn form(editor: Editor, questions: Vec<AskQuestion>) -> Reply {
    let mut schema = ElicitationSchema::new();
    for (at, asked) in questions.iter().enumerate() {
        let [choice, words] = fields(at);
        let options = asked.options.iter().map(|AskOption { label, description }| {
            EnumOption::new(label, label).description(description.clone())
        });
        let (options, title) = (Vec::from_iter(options), asked.question.clone());
        if options.is_empty() {
            schema = schema.property(words, StringPropertySchema::new().title(title), false);
            continue;
        }
        schema = match asked.multi_select {
            true => schema.property(
                choice,
                MultiSelectPropertySchema::titled(options).title(title),
                false,
            ),
            false => schema.property(
                choice,
                StringPropertySchema::new().title(title).one_of(options),
                false,
            ),
        };
        schema = schema.property(words, StringPropertySchema::new().title("Something else"), false);
    }
    let form = ElicitationFormMode::new(ElicitationSessionScope::new(editor.session_id()), schema);
    let request = CreateElicitationRequest::new(form, "The agent needs to know this to go on.");
    let reply = editor.connection.send_request(request).block_task().await;
    let filled = match reply.map(|reply| reply.action) {
        Ok(ElicitationAction::Accept(filled)) => filled,
        Ok(ElicitationAction::Decline) => return Reply::Given(DECLINED.to_owned()),
        _ => return Reply::Dismissed(DECLINED),
    };
    let mut filled = filled.content.unwrap_or_default();
    let answers = questions.into_iter().enumerate().map(|(at, asked)| {
        let given = fields(at).into_iter().flat_map(|field| match filled.remove(&field) {
            Some(ElicitationContentValue::String(text)) if !text.trim().is_empty() => vec![text],
            Some(ElicitationContentValue::StringArray(labels)) => labels,
            _ => Vec::new(),
        });
        (asked.question, Value::from(Vec::from_iter(given).join(", ")))
    });
    Reply::Given(Value::from(Map::from_iter(answers)).to_string())
}

/// For an editor without forms.
pub fn as_text(questions: &[AskQuestion]) -> String {
    let mut text = String::new();
    for asked in questions {
        text += &format!("\n\n{}\n", asked.question);
        for AskOption { label, description } in &asked.options {
            let colon = if description.is_empty() { "" } else { ": " };
            text += &format!("\n- {label}{colon}{description}");
        }
    }
    text + "\n\n"
}

/// A form's fields are in the order of their names.
fn fields(question: usize) -> [String; 2] {
    ["choice", "words"].map(|kind| format!("{question:02}-{kind}"))
}
