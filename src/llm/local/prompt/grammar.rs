//! The grammar that holds tool calls and JSON answers to their schemas, in llguidance's Lark.

use serde_json::{Value, json};

use super::keywords;
use super::rules::{Rules, closed, quote};
use super::syntax::CallSyntax;
use crate::chat::{Fault, OutputFormat, Request, Tool, ToolChoice};

/// A model that has lost its way would otherwise repeat a call until its window is full.
const MAX_CALLS: usize = 16;

/// The compiler recurses along references, as deep as a schema is large. So schemas are limited
/// to this many parts, and are compiled on a stack that has room for them.
const MAX_SCHEMA: usize = 10_000;
const COMPILER_STACK: usize = 256 << 20;

pub struct Grammar {
    /// Whether it binds the whole answer. Otherwise it takes over when the model starts a call.
    pub from_start: bool,
    pub allows_calls: bool,
    syntax: &'static CallSyntax,
    parallel: bool,
    tools: Vec<Tool>,
    answer: Option<Value>,
}

impl Grammar {
    /// `None` if the request leaves the model free to write anything.
    pub fn new(request: &Request, syntax: &'static CallSyntax) -> Result<Option<Self>, Fault> {
        let required = matches!(request.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
        let allowed = request.tools.iter().filter(|tool| match &request.tool_choice {
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::Named(name) => tool.name == *name,
            ToolChoice::None => false,
        });
        let tools: Vec<Tool> =
            allowed.map(|tool| Tool { strict: tool.strict || required, ..tool.clone() }).collect();
        if required && tools.is_empty() {
            return Err(Fault::invalid(
                "tool_choice asks for a tool that the request does not list",
            ));
        }
        let unwritable = |name: &str| name.is_empty() || name.contains(['"', '[', '{', '>', '\\']);
        if let Some(tool) = tools.iter().find(|tool| unwritable(&tool.name)) {
            return Err(Fault::invalid(format!("{:?} cannot be a tool's name", tool.name)));
        }
        let answer = match &request.output {
            OutputFormat::JsonObject if !required => Some(json!({ "type": "object" })),
            OutputFormat::JsonSchema { schema, .. } if !required => Some(closed(schema.clone())),
            _ => None,
        };
        Ok((answer.is_some() || !tools.is_empty()).then(|| Self {
            from_start: required || answer.is_some(),
            allows_calls: !tools.is_empty(),
            syntax,
            parallel: request.parallel_tool_calls != Some(false)
                && !matches!(request.tool_choice, ToolChoice::Named(_)),
            tools,
            answer,
        }))
    }

    /// Compiles the grammar with `compile`. If that fails, a schema at fault is named, unless it
    /// belongs to a tool that is neither strict nor required: that one may take any object.
    pub fn compile<T: Send>(
        self,
        compile: impl Fn(String) -> Result<T, String> + Send,
    ) -> Result<T, Fault> {
        std::thread::scope(|scope| {
            let compiler = std::thread::Builder::new().stack_size(COMPILER_STACK);
            let compiler = compiler.spawn_scoped(scope, || self.compile_or_blame(compile)).ok();
            let compiled = compiler.and_then(|compiler| compiler.join().ok());
            compiled.unwrap_or_else(|| Err(Fault::invalid("the schema could not be compiled")))
        })
    }

    fn compile_or_blame<T>(
        mut self,
        compile: impl Fn(String) -> Result<T, String>,
    ) -> Result<T, Fault> {
        let refuse = |what: &str, why| Fault::invalid(format!("{what} cannot be enforced: {why}"));
        self.answer
            .iter()
            .try_for_each(check_size)
            .map_err(|why| refuse("the response format", why))?;
        if self.tools.iter().all(|tool| check_size(&tool.parameters).is_ok())
            && let Ok(compiled) = compile(self.lark())
        {
            return Ok(compiled);
        }
        // A pattern that looks ahead or behind is beyond any grammar.
        let is_usable = |keyword: &str, value: &Value| {
            keyword != "pattern" || {
                let mut rules = Rules::default();
                let text = rules.json(json!({ "type": "string", "pattern": value }));
                compile(rules.grammar(&text)).is_ok()
            }
        };
        self.answer.iter_mut().for_each(|schema| keywords::retain(schema, &is_usable));
        for tool in &mut self.tools {
            if check_size(&tool.parameters).is_ok() {
                let mut usable = Value::clone(&tool.parameters);
                keywords::retain(&mut usable, &is_usable);
                tool.parameters = usable.into();
            }
            let alone = |()| {
                let mut rules = Rules::default();
                let arguments = rules.arguments(self.syntax.notation, &tool.parameters);
                compile(rules.grammar(&format!("{} {arguments}", quote(self.syntax.open))))
            };
            match check_size(&tool.parameters).and_then(alone) {
                Ok(_) => {}
                Err(_) if !tool.strict => tool.parameters = json!({}).into(),
                Err(why) => return Err(refuse(&format!("the schema of tool {}", tool.name), why)),
            }
        }
        let whole = if self.answer.is_some() { "the response format" } else { "the set of tools" };
        compile(self.lark()).map_err(|why| refuse(whole, why))
    }

    fn lark(&self) -> String {
        let CallSyntax { open, middle, other_middle, close, next, end, notation, .. } =
            *self.syntax;
        let CallSyntax { before_call, before_text, .. } = *self.syntax;
        let (mut starts, mut rules) = (Vec::new(), Rules::default());
        if self.allows_calls {
            let tools = self.tools.iter().map(|tool| {
                let head = |middle| quote(&format!("{}{middle}", tool.name));
                let heads: Vec<_> = other_middle.into_iter().chain([middle]).map(head).collect();
                format!("({}) {}", heads.join(" | "), rules.arguments(notation, &tool.parameters))
            });
            let tools = tools.collect::<Vec<_>>().join(" | ");
            let call = rules.rule(format!("({tools}) {}", quote(close)));
            let more = match next {
                Some(next) if self.parallel => {
                    format!("({} {call})~0..{}", quote(next), MAX_CALLS - 1)
                }
                _ => String::new(),
            };
            let open = quote(&[if self.from_start { before_call } else { "" }, open].concat());
            starts.push(format!("{open} {call} {more} {}", quote(end)));
        }
        let answer = self.answer.clone().map(|schema| rules.json(schema));
        starts.extend(answer.map(|answer| format!("{} {answer}", quote(before_text))));
        rules.grammar(&starts.join(" | "))
    }
}

fn check_size(schema: &Value) -> Result<(), String> {
    fn parts(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(parts).sum::<usize>(),
            Value::Object(fields) => {
                let pattern = fields.get("pattern").and_then(Value::as_str).map_or(0, str::len);
                1 + pattern + fields.values().map(parts).sum::<usize>()
            }
            _ => 1,
        }
    }
    match parts(schema) {
        ..=MAX_SCHEMA => Ok(()),
        parts => Err(format!("it has {parts} parts, and the limit is {MAX_SCHEMA}")),
    }
}
