//! Asks the user whether a call may run: once, always or no.

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::{
    Action, Call, Context, Effect, HostRequest, host,
    policy::{Permit, Question},
};
use crate::{config::permissions::Rule, protocol::wire};

/// How much of a call's arguments a question shows. A command is always shown whole.
const PREVIEW: usize = 1000;

#[derive(Debug, PartialEq)]
enum Answer {
    Once,
    Always,
    No,
    /// A refusal in the user's own words, which the model should hear.
    Other(String),
}

/// Returns the rule to save if the answer is "always". Anything but consent is an error.
pub(super) async fn seek(
    context: &Context,
    call: &Call,
    action: &Action,
    permit: &Permit,
    question: Question,
) -> Result<Option<Rule>> {
    let Question { reason, rule } = question;
    let option = |label: &str, description| wire::AskOption { label: label.into(), description };
    let always = rule.as_ref().map(|rule| option("Always", format!("Save the rule {rule}")));
    let options: Vec<_> = [Some(option("Once", "Allow it this time".into())), always]
        .into_iter()
        .flatten()
        .chain([option("No", "Refuse it".into())])
        .collect();
    let (what, detail) = describe(call, action, permit);
    let questions = vec![wire::AskQuestion {
        question: format!("Let {} {what}? Asking because {reason}.\n{detail}", context.agent.name),
        header: "Permission".into(),
        options: options.clone(),
        multi_select: false,
    }];
    let ask = |reply| HostRequest::Ask { questions, approval: true, reply };
    let Some(reply) = host::request(context, ask).await? else {
        let advice =
            rule.map(|rule| format!("; the user can add `{rule}` to allow in [permissions]"));
        bail!(
            "not run: it needs approval because {reason}, and nobody answered{}",
            advice.unwrap_or_default()
        );
    };
    match Answer::read(&reply, &options) {
        Answer::Once => Ok(None),
        Answer::Always => Ok(rule),
        Answer::No => bail!("not run: the user said no"),
        Answer::Other(words) => bail!("not run: the user answered: {words}"),
    }
}

fn describe(call: &Call, action: &Action, permit: &Permit) -> (String, String) {
    let what = match &action.effect {
        Effect::Command { .. } => {
            let place = if permit.jail.is_some() { "in" } else { "outside" };
            return (format!("run this {place} the sandbox"), action.subject.clone());
        }
        Effect::Read(_) => format!("read {}", permit.path.display()),
        Effect::Write(_) => format!("write {}", permit.path.display()),
        _ => format!("use {}", action.tool),
    };
    let mut arguments = Value::Object(call.arguments.clone()).to_string();
    if arguments.len() > PREVIEW {
        let shown = arguments.floor_char_boundary(PREVIEW);
        let left_out = arguments.len() - shown;
        arguments.replace_range(shown.., &format!("… and {left_out} more bytes"));
    }
    (what, arguments)
}

impl Answer {
    /// Clients send either an object from question to label, or what the user typed.
    fn read(reply: &str, options: &[wire::AskOption]) -> Self {
        let object = serde_json::from_str::<Map<String, Value>>(reply).ok();
        let chosen = object.as_ref().and_then(|object| object.values().next()?.as_str());
        let words = chosen.unwrap_or(reply).trim();
        let numbered = words.parse::<usize>().ok().and_then(|n| options.get(n.checked_sub(1)?));
        match numbered.map_or(words, |option| &option.label).to_lowercase().as_str() {
            "once" | "yes" | "y" | "ok" | "allow" => Self::Once,
            "always" => Self::Always,
            "no" | "n" | "" => Self::No,
            _ => Self::Other(words.to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_clear_consent_counts_as_consent() {
        let options = ["Once", "No"]
            .map(|label| wire::AskOption { label: label.into(), ..Default::default() });
        for (reply, expected) in [
            (r#"{"Let crab run this?": "Once"}"#, Answer::Once),
            (" ALWAYS\n", Answer::Always),
            ("1", Answer::Once),
            ("2", Answer::No),
            ("", Answer::No),
            ("yes, but not yet", Answer::Other("yes, but not yet".into())),
        ] {
            assert_eq!(Answer::read(reply, &options), expected, "{reply}");
        }
    }
}
