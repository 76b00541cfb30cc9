//! Renders a request with the model's own Jinja template.

use anyhow::Context;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value, json};

use super::history::{self, Call, Turn};
use super::json::python_json;
use super::syntax::{BUILT_IN, CallSyntax, Notation, ThinkSyntax};
use super::{Grammar, Guard, Parser, builtin, coaching, keywords};
use crate::chat::{Effort, Fault, Media, OutputFormat, Reasoning, Request, ToolChoice};

/// For a model that comes without a template.
const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
                      {% endfor %}<|im_start|>assistant\n{{ '' }}";

/// A template is a program from a downloaded file, so it may take this many steps and no more.
const FUEL: u64 = 50_000_000;

/// In parameters.
const SMALL_MODEL: u64 = 700_000_000;

pub struct Template {
    jinja: Environment<'static>,
    /// `None` where the built-in tool format stands in.
    calls: Option<&'static CallSyntax>,
    thinking: Option<&'static ThinkSyntax>,
    takes_system: bool,
    /// Whether a message's text must come as a list of parts.
    in_parts: bool,
    /// Whether the model has a vision projector.
    sees: bool,
    /// Whether the model needs coaching to use tools.
    small: bool,
}

/// What a model is to read, and how to hold and read its answer.
pub struct Prompt {
    pub text: String,
    /// One for each `PICTURE` in the text.
    pub pictures: Vec<Media>,
    pub parser: Parser,
    pub grammar: Option<Grammar>,
    /// The most tokens that reasoning may take.
    pub thinking_budget: Option<u32>,
    /// The start of the answer, which `text` ends with and the client has yet to see.
    pub opening: &'static str,
    /// Ends the answer, where the model may try a call that it is not allowed.
    pub stop: Option<&'static str>,
    /// Whether this is a small model with tools, which can afford no chance in its choices.
    pub greedy_by_default: bool,
}

impl Prompt {
    /// For text that is continued as it is.
    pub fn plain() -> Self {
        Self {
            text: String::new(),
            pictures: Vec::new(),
            parser: Parser::new(None, &[], None).continuing(true),
            grammar: None,
            thinking_budget: None,
            opening: "",
            stop: None,
            greedy_by_default: false,
        }
    }
}

impl Template {
    /// Some models, such as Hermes, have a second template for conversations with tools.
    pub fn new(
        source: Option<&str>,
        for_tools: Option<&str>,
        bos: &str,
        eos: &str,
        parameters: u64,
    ) -> anyhow::Result<Self> {
        let source = source.unwrap_or(CHATML);
        let mut jinja = environment()?;
        jinja.add_global("bos_token", bos.to_owned());
        jinja.add_global("eos_token", eos.to_owned());
        jinja
            .add_template_owned("chat", without_training_tags(source))
            .context("its chat template is not valid Jinja")?;
        if let Some(source) = for_tools {
            // The first template can do without it.
            let _ = jinja.add_template_owned("tools", without_training_tags(source));
        }
        let thinking = ThinkSyntax::recognise(source);
        let small = parameters < SMALL_MODEL;
        let mut template = Self {
            jinja,
            calls: None,
            thinking,
            takes_system: false,
            in_parts: false,
            sees: false,
            small,
        };
        let greeting = template.run(&[Turn::new("user", "TEXT_PROBE")], &[], &Map::new());
        template.in_parts = greeting.is_ok_and(|text| !text.contains("TEXT_PROBE"));
        template.calls = template.probe_calls();
        template.takes_system = template.probe_system();
        Ok(template)
    }

    pub fn with_vision(self, sees: bool) -> Self {
        Self { sees, ..self }
    }

    /// Older Mistral templates show the system prompt only while the user has the last word.
    fn probe_system(&self) -> bool {
        let turns = [Turn::new("system", "SYSTEM_PROBE"), Turn::new("user", "Hi")];
        let shows = |text: Result<String, _>| text.is_ok_and(|text| text.contains("SYSTEM_PROBE"));
        shows(self.run(&turns, &[], &Map::new()))
            && (self.calls.is_none() || shows(self.with_call(&turns)))
    }

    /// What a template writes for a past call is what its model was trained to write.
    fn probe_calls(&self) -> Option<&'static CallSyntax> {
        let text = self.with_call(&[Turn::new("user", "Hi")]).ok()?;
        CallSyntax::recognise(&text, "probe", "a").filter(|_| text.contains("TOOL_PROBE"))
    }

    fn with_call(&self, opening: &[Turn]) -> Result<String, Error> {
        let call =
            Call { id: "123456789".into(), name: "probe".into(), arguments: json!({"a": 1}) };
        let exchange = [
            Turn { calls: vec![call.clone()], ..Turn::new("assistant", "") },
            Turn { answers: Some(call), ..Turn::new("tool", "Done") },
        ];
        let properties = json!({ "a": { "type": "integer", "description": "A" } });
        let parameters = json!({ "type": "object", "properties": properties, "required": ["a"] });
        self.run(
            &[opening, &exchange].concat(),
            &[tool("probe", "TOOL_PROBE", &parameters)],
            &Map::new(),
        )
    }

    /// Whether a control token's text is part of a call or of the marks around reasoning.
    pub fn is_marker(&self, token: &str) -> bool {
        let calls = self.calls.unwrap_or(&BUILT_IN);
        let thinking = self.thinking.iter().flat_map(|syntax| [syntax.open, syntax.close]);
        !token.is_empty() && calls.marks().chain(thinking).any(|mark| mark.contains(token))
    }

    /// A template that describes tools in its own way can fail on a schema that its author did not
    /// foresee. The built-in format takes any.
    pub fn render(&self, request: &Request, guard: &Guard) -> Result<Prompt, Fault> {
        self.render_with(self.calls, request, guard).or_else(|fault| match self.calls {
            Some(_) if !self.has_channels() => self.render_with(None, request, guard),
            _ => Err(fault),
        })
    }

    fn has_channels(&self) -> bool {
        self.thinking.is_some_and(|marks| marks.has_channels)
    }

    fn render_with(
        &self,
        own: Option<&'static CallSyntax>,
        request: &Request,
        guard: &Guard,
    ) -> Result<Prompt, Fault> {
        let syntax = own.unwrap_or(&BUILT_IN);
        let mut grammar = Grammar::new(request, syntax)?;
        let forced = grammar.as_ref().is_some_and(|grammar| grammar.from_start);
        let (mut turns, pictures) = history::turns(&request.messages, guard, self.sees)?;
        // A last message of the assistant's is the start of the answer.
        let begun = turns.pop_if(|turn| turn.role == "assistant" && turn.calls.is_empty());
        let begun = begun.map(|turn| turn.text).filter(|text| !text.is_empty() && !forced);
        if turns.is_empty() {
            return Err(Fault::invalid("the request has no message to answer"));
        }
        let coached = self.small && own.is_none();
        let greedy_by_default =
            coached && grammar.as_ref().is_some_and(|grammar| grammar.allows_calls);
        let after_result = begun.is_none() && turns.last().is_some_and(|turn| turn.role == "tool");
        let reports = coached && after_result && !forced;
        if reports {
            grammar = None;
        }
        let mut values: Map<_, _> = request
            .local
            .template_values
            .iter()
            .map(|(name, value)| (name.clone(), guard.json(value)))
            .collect();
        let think = match request.reasoning {
            _ if begun.is_some() || reports => Some(false),
            Some(reasoning) => Some(reasoning != Reasoning::Off),
            None => {
                values.get("enable_thinking").and_then(Value::as_bool).or(forced.then_some(false))
            }
        };
        values.extend(think.map(|think| ("enable_thinking".into(), think.into())));
        // gpt-oss always reasons, and is told how much.
        let has_channels = self.has_channels();
        if let Some(effort) = request.reasoning.and_then(effort).filter(|_| has_channels) {
            values.insert("reasoning_effort".into(), effort.into());
        }

        let mut text = self.conversation(own, request, turns, guard, &values).map_err(|error| {
            Fault::invalid(format!("the model's chat template refuses the request: {error}"))
        })?;
        let mut thinking = false;
        if let Some(marks) = self.thinking {
            thinking = text.trim_end().ends_with(marks.open);
            let closed = text.trim_end().ends_with(marks.close) && !has_channels;
            if thinking && think == Some(false) {
                text.push_str(&marks.closing());
                thinking = false;
            } else if !thinking && !closed && forced && think == Some(true) {
                // The grammar leaves no room for the model to open its reasoning itself.
                text.push_str(&marks.opening());
                thinking = true;
            }
        }
        let opening = if reports { coaching::REPORT_OPENING } else { "" };
        text.push_str(if begun.is_some() { syntax.before_text } else { "" });
        text.push_str(begun.as_deref().unwrap_or(opening));

        let calls = grammar.as_ref().is_some_and(|grammar| grammar.allows_calls).then_some(syntax);
        let parser = Parser::new(calls, &request.tools, self.thinking)
            .forced(forced)
            .thinking(thinking)
            .continuing(begun.is_some());
        let thinking_budget = request
            .reasoning
            .filter(|it| !has_channels || matches!(it, Reasoning::Budget(_)))
            .and_then(budget);
        let stop = (after_result && grammar.is_none() && !syntax.anchored && !has_channels)
            .then_some(syntax.trigger);
        let greedy_by_default = greedy_by_default && !thinking;
        Ok(Prompt {
            text,
            pictures,
            parser,
            grammar,
            thinking_budget,
            opening,
            stop,
            greedy_by_default,
        })
    }

    fn conversation(
        &self,
        own: Option<&CallSyntax>,
        request: &Request,
        mut turns: Vec<Turn>,
        guard: &Guard,
        values: &Map<String, Value>,
    ) -> Result<String, Error> {
        let offered = request.tools.iter().filter(|_| request.tool_choice != ToolChoice::None);
        let mut tools: Vec<Value> = offered
            .map(|offered| {
                guard.json(&tool(&offered.name, &offered.description, &offered.parameters))
            })
            .collect();
        if self.has_channels() {
            // gpt-oss's template joins the default of an enumeration to text as it is.
            let is_shown = |keyword: &str, value: &Value| keyword != "default" || value.is_string();
            tools.iter_mut().for_each(|tool| keywords::retain(tool, &is_shown));
        }
        match &request.output {
            OutputFormat::Text => {}
            OutputFormat::JsonObject => turns = history::instruct(turns, "Answer in JSON.".into()),
            OutputFormat::JsonSchema { schema, .. } => {
                let schema = guard.json(schema);
                turns = history::instruct(turns, format!("Answer in JSON that fits {schema}"));
            }
        }
        match own {
            Some(syntax) if syntax.notation == Notation::Bare => {
                turns = history::calls_without_text(history::strictly_alternating(turns));
            }
            Some(syntax) if syntax.next.is_none() => turns = history::one_call_a_turn(turns),
            Some(_) => {}
            None if self.small => turns = coaching::rewrite(turns, &std::mem::take(&mut tools)),
            None => turns = builtin::rewrite(turns, &std::mem::take(&mut tools)),
        }
        if !self.takes_system {
            turns = history::without_system(turns);
        }
        self.run(&turns, &tools, values)
            .or_else(|_| self.run(&history::strictly_alternating(turns), &tools, values))
    }

    fn run(
        &self,
        turns: &[Turn],
        tools: &[Value],
        values: &Map<String, Value>,
    ) -> Result<String, Error> {
        let mut context = values.clone();
        context.insert(
            "messages".into(),
            turns.iter().map(|turn| turn.to_json(self.in_parts)).collect(),
        );
        context.insert("add_generation_prompt".into(), true.into());
        if !tools.is_empty() {
            context.insert("tools".into(), tools.into());
        }
        let uses_tools = !tools.is_empty() || turns.iter().any(|turn| !turn.calls.is_empty());
        let for_tools = self.jinja.get_template("tools").ok().filter(|_| uses_tools);
        for_tools.map_or_else(|| self.jinja.get_template("chat"), Ok)?.render(Serde(context))
    }
}

fn tool(name: &str, description: &str, parameters: &Value) -> Value {
    let function = json!({ "name": name, "description": description, "parameters": parameters });
    json!({ "type": "function", "function": function })
}

fn effort(reasoning: Reasoning) -> Option<&'static str> {
    match reasoning {
        Reasoning::Off | Reasoning::Effort(Effort::Minimal | Effort::Low) => Some("low"),
        Reasoning::Effort(Effort::High | Effort::Max) => Some("high"),
        _ => None,
    }
}

fn budget(reasoning: Reasoning) -> Option<u32> {
    match reasoning {
        Reasoning::Off => Some(0),
        Reasoning::Budget(tokens) => Some(tokens),
        Reasoning::Effort(Effort::Minimal) => Some(128),
        Reasoning::Effort(Effort::Low) => Some(1024),
        Reasoning::Effort(Effort::Medium) => Some(4096),
        Reasoning::Effort(Effort::High | Effort::Max) | Reasoning::Adaptive => None,
    }
}

/// Jinja as the `transformers` library sets it up, which is what templates are written for.
fn environment() -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_fuel(Some(FUEL));
    jinja.set_debug(false);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| {
        Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    jinja.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).unwrap_or_default()
    });
    jinja.add_filter("tojson", |value: &minijinja::Value, options: Kwargs| {
        Ok::<_, Error>(python_json(value, options.get("indent")?))
    });
    Ok(jinja)
}

/// `{% generation %}` marks the assistant's text for training and renders nothing.
fn without_training_tags(source: &str) -> String {
    [(" generation ", " if true "), (" endgeneration ", " endif ")].iter().fold(
        source.to_owned(),
        |source, (tag, inert)| {
            let source = source.replace(&format!("{{%{tag}"), &format!("{{%{inert}"));
            source.replace(&format!("{{%-{tag}"), &format!("{{%-{inert}"))
        },
    )
}
