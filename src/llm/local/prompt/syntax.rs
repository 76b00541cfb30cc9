//! How each model family spells tool calls and reasoning.

/// Calls read `open NAME middle ARGUMENTS close`, with `next` in place of `open` from the second
/// on, and `end` after the last.
#[derive(Debug, PartialEq, Eq)]
pub struct CallSyntax {
    /// The start of `open` that is enough to tell a call from text.
    pub trigger: &'static str,
    pub open: &'static str,
    pub middle: &'static str,
    pub close: &'static str,
    /// `None` where a reply holds one call only.
    pub next: Option<&'static str>,
    pub end: &'static str,
    /// Whether a call can only be the whole reply.
    pub anchored: bool,
}

const HERMES: CallSyntax = CallSyntax {
    trigger: "<tool_call",
    open: "<tool_call>\n{\"name\": \"",
    middle: "\", \"arguments\": ",
    close: "}\n</tool_call>",
    next: Some("\n<tool_call>\n{\"name\": \""),
    end: "",
    anchored: false,
};

const LLAMA_3: CallSyntax = CallSyntax {
    trigger: "{\"name\"",
    open: "{\"name\": \"",
    middle: "\", \"parameters\": ",
    close: "}",
    next: None,
    end: "",
    anchored: true,
};

const MISTRAL_LIST: CallSyntax = CallSyntax {
    trigger: "[TOOL_CALLS]",
    open: "[TOOL_CALLS][{\"name\": \"",
    middle: "\", \"arguments\": ",
    close: "}",
    next: Some(", {\"name\": \""),
    end: "]",
    anchored: false,
};

const MISTRAL_TAGS: CallSyntax = CallSyntax {
    trigger: "[TOOL_CALLS]",
    open: "[TOOL_CALLS]",
    middle: "[ARGS]",
    close: "",
    next: Some("[TOOL_CALLS]"),
    end: "",
    anchored: false,
};

/// For a template with no tool syntax that we know. One call a reply keeps small models on track.
pub const BUILT_IN: CallSyntax = CallSyntax { next: None, ..HERMES };

impl CallSyntax {
    /// The syntax in which `rendered`, a conversation, calls the tool `name`.
    pub fn recognise(rendered: &str, name: &str) -> Option<&'static Self> {
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let rendered = squeeze(rendered);
        [&HERMES, &MISTRAL_LIST, &MISTRAL_TAGS, &LLAMA_3].into_iter().find(|syntax| {
            // Some Mistral templates put the call's id between the name and `[ARGS]`.
            let middle = if **syntax == MISTRAL_TAGS { "[" } else { syntax.middle };
            rendered.contains(&squeeze(&format!("{}{name}{middle}", syntax.open)))
        })
    }
}

/// The marks around a model's reasoning.
#[derive(Debug, PartialEq, Eq)]
pub struct ThinkSyntax {
    pub open: &'static str,
    pub close: &'static str,
}

impl ThinkSyntax {
    pub fn recognise(template: &str) -> Option<&'static Self> {
        const KNOWN: &[ThinkSyntax] = &[
            ThinkSyntax { open: "<think>", close: "</think>" },
            ThinkSyntax { open: "[THINK]", close: "[/THINK]" },
            ThinkSyntax { open: "<|channel>thought", close: "<channel|>" },
        ];
        KNOWN.iter().find(|syntax| template.contains(syntax.close))
    }
}
