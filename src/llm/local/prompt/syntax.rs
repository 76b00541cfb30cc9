//! How each model family spells tool calls and reasoning.

/// Calls read `open NAME middle ARGUMENTS close`, with `next` in place of `open` from the second
/// on, and `end` after the last.
#[derive(Debug, PartialEq, Eq)]
pub struct CallSyntax {
    /// The start of `open` that is enough to tell a call from text.
    pub trigger: &'static str,
    pub open: &'static str,
    pub middle: &'static str,
    /// Another spelling of `middle`.
    pub other_middle: Option<&'static str>,
    pub close: &'static str,
    /// `None` where a reply holds one call only.
    pub next: Option<&'static str>,
    pub end: &'static str,
    /// What comes before a call and before text, where a grammar holds the whole answer.
    pub before_call: &'static str,
    pub before_text: &'static str,
    /// Whether a call can only be the whole reply.
    pub anchored: bool,
    pub notation: Notation,
    /// Another way in which the family's models begin a call, and the start of `open` that it means.
    pub slip: Option<(&'static str, &'static str)>,
}

/// How a call's arguments are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Json,
    /// A tag for each parameter, around plain text or JSON.
    Tags,
    /// JSON with bare keys, and with strings unescaped between two `QUOTE`s.
    Bare,
}

pub const TAG_START: &str = "<parameter=";
pub const TAG_END: &str = "\n</parameter>";
pub const QUOTE: &str = "<|\"|>";

const HERMES: CallSyntax = CallSyntax {
    trigger: "<tool_call",
    open: "<tool_call>\n{\"name\": \"",
    middle: "\", \"arguments\": ",
    close: "}\n</tool_call>",
    next: Some("\n<tool_call>\n{\"name\": \""),
    end: "",
    other_middle: None,
    before_call: "",
    before_text: "",
    anchored: false,
    notation: Notation::Json,
    slip: None,
};

const QWEN_TAGS: CallSyntax = CallSyntax {
    open: "<tool_call>\n<function=",
    middle: ">\n",
    close: "</function>\n</tool_call>",
    next: Some("\n<tool_call>\n<function="),
    notation: Notation::Tags,
    slip: Some(("<function=", "<tool_call>\n<function=")),
    ..HERMES
};

const GEMMA_4: CallSyntax = CallSyntax {
    trigger: "<|tool_call>",
    open: "<|tool_call>call:",
    middle: "",
    close: "<tool_call|>",
    next: Some("<|tool_call>call:"),
    notation: Notation::Bare,
    ..HERMES
};

const LLAMA_3: CallSyntax = CallSyntax {
    trigger: "{\"name\"",
    open: "{\"name\": \"",
    middle: "\", \"parameters\": ",
    close: "}",
    next: None,
    anchored: true,
    slip: Some(("{\"type\": \"function\", \"name\"", "{\"name\"")),
    ..HERMES
};

const MISTRAL_LIST: CallSyntax = CallSyntax {
    trigger: "[TOOL_CALLS]",
    open: "[TOOL_CALLS][{\"name\": \"",
    middle: "\", \"arguments\": ",
    close: "}",
    next: Some(", {\"name\": \""),
    end: "]",
    ..HERMES
};

const MISTRAL_TAGS: CallSyntax = CallSyntax {
    trigger: "[TOOL_CALLS]",
    open: "[TOOL_CALLS]",
    middle: "[ARGS]",
    close: "",
    next: Some("[TOOL_CALLS]"),
    ..HERMES
};

/// gpt-oss writes a series of messages, each with a header that names its channel or its tool.
pub const MESSAGE_BODY: &str = "<|message|>";
pub const MESSAGE_END: &str = "<|end|>";

const HARMONY: CallSyntax = CallSyntax {
    trigger: "to=functions",
    open: "to=functions.",
    middle: " <|constrain|>json<|message|>",
    other_middle: Some("<|channel|>commentary json<|message|>"),
    close: "",
    next: None,
    before_call: "<|channel|>commentary ",
    before_text: "<|channel|>final<|message|>",
    ..HERMES
};

pub const FAMILIES: [&CallSyntax; 6] =
    [&HERMES, &QWEN_TAGS, &GEMMA_4, &MISTRAL_LIST, &MISTRAL_TAGS, &LLAMA_3];

/// For a template with no tool syntax that we know. One call a reply keeps small models on track.
pub const BUILT_IN: CallSyntax = CallSyntax { next: None, ..HERMES };

impl CallSyntax {
    /// The syntax in which `rendered`, a conversation, calls the tool `name` with `parameter`.
    pub fn recognise(rendered: &str, name: &str, parameter: &str) -> Option<&'static Self> {
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let rendered = squeeze(rendered);
        if rendered.contains(&[HARMONY.open, name].concat()) {
            return Some(&HARMONY);
        }
        FAMILIES.into_iter().find(|syntax| {
            let after_name = match syntax.notation {
                // Some Mistral templates put the call's id between the name and `[ARGS]`.
                Notation::Json if **syntax == MISTRAL_TAGS => "[".to_owned(),
                Notation::Json => syntax.middle.to_owned(),
                Notation::Tags => format!("{}{TAG_START}{parameter}>", syntax.middle),
                // Gemma 4's first template cannot show a result in the way that the model knows.
                Notation::Bare if !rendered.contains(&format!("response:{name}")) => return false,
                Notation::Bare => format!("{{{parameter}:"),
            };
            rendered.contains(&squeeze(&format!("{}{name}{after_name}", syntax.open)))
        })
    }

    /// Everything that a call has besides its name and values.
    pub fn marks(&self) -> impl Iterator<Item = &'static str> {
        let of_notation: &[&str] = match self.notation {
            Notation::Json => &[],
            Notation::Tags => &[TAG_START, TAG_END],
            Notation::Bare => &[QUOTE],
        };
        [self.open, self.middle, self.close, self.before_call]
            .into_iter()
            .chain(of_notation.iter().copied())
    }
}

/// The marks around a model's reasoning.
#[derive(Debug, PartialEq, Eq)]
pub struct ThinkSyntax {
    pub open: &'static str,
    pub close: &'static str,
    /// Whether the answer is a series of messages, of which reasoning is one kind.
    pub has_channels: bool,
}

const THINK: ThinkSyntax = ThinkSyntax { open: "<think>", close: "</think>", has_channels: false };

impl ThinkSyntax {
    pub fn recognise(template: &str) -> Option<&'static Self> {
        const KNOWN: &[ThinkSyntax] = &[
            THINK,
            ThinkSyntax { open: "[THINK]", close: "[/THINK]", ..THINK },
            ThinkSyntax { open: "<|channel>thought", close: "<channel|>", ..THINK },
            ThinkSyntax {
                open: "<|channel|>analysis<|message|>",
                close: "<|end|><|start|>assistant",
                has_channels: true,
            },
        ];
        let sign = |syntax: &Self| if syntax.has_channels { syntax.open } else { syntax.close };
        KNOWN.iter().find(|syntax| template.contains(sign(syntax)))
    }

    /// What opens reasoning on the model's behalf.
    pub fn opening(&self) -> String {
        if self.has_channels { self.open.into() } else { format!("{}\n", self.open) }
    }

    /// What ends reasoning on the model's behalf.
    pub fn closing(&self) -> String {
        if self.has_channels { self.close.into() } else { format!("\n{}\n\n", self.close) }
    }
}
