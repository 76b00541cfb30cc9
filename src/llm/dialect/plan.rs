//! A request fitted to its target's rules, so that writing it out cannot fail.

use std::borrow::Cow;

use bytes::Bytes;

use super::error::untranslatable;
use super::history::History;
use super::{Decoder, Dialect, Target, anthropic, bedrock, gemini, json, names, openai, responses};
use crate::chat::{
    Block, CacheMark, Effort, Fault, OutputFormat, Reasoning, Request, Sampling, Tool, ToolChoice,
};
use crate::config::provider::{NeedsResponses, SamplingRule, Thinking};

const MAX_CACHE_MARKS: usize = 4;
/// Claude's least thinking budget.
const MIN_BUDGET: u32 = 1024;

pub struct Plan<'a> {
    pub target: &'a Target,
    pub request: &'a Request,
    pub history: History,
    pub tools: Vec<Offered<'a>>,
    pub tool_choice: ToolChoice,
    pub max_tokens: Option<u32>,
    pub sampling: Sampling,
    pub stop: Vec<&'a str>,
    /// Only a kind that the target's dialect and model accept.
    pub reasoning: Option<Reasoning>,
}

pub struct Offered<'a> {
    pub tool: &'a Tool,
    /// The name that the provider sees.
    pub name: Cow<'a, str>,
    pub cache: Option<CacheMark>,
}

impl Offered<'_> {
    /// Bedrock refuses an empty one.
    pub fn description(&self) -> Option<&str> {
        Some(self.tool.description.as_str()).filter(|text| !text.trim().is_empty())
    }
}

impl<'a> Plan<'a> {
    pub fn new(
        request: &'a Request,
        target: &'a Target,
        trust_unlabelled: bool,
    ) -> Result<Self, Fault> {
        let offer = |tool: &'a Tool| Offered {
            tool,
            name: names::tool_name(target.dialect, &tool.name),
            cache: tool.cache.filter(|_| target.rules.tool_cache_marks),
        };
        let mut plan = Self {
            target,
            request,
            history: History::new(&request.messages, target, trust_unlabelled)?,
            tools: request.tools.iter().map(offer).collect(),
            tool_choice: request.tool_choice.clone(),
            max_tokens: None,
            sampling: request.sampling.clone(),
            stop: request.stop.iter().map(String::as_str).filter(|stop| !stop.is_empty()).collect(),
            reasoning: None,
        };
        plan.fit_tools()?;
        plan.check_stops()?;
        plan.fit_max_tokens();
        plan.reasoning = request.reasoning.and_then(|wanted| plan.fit_reasoning(wanted));
        plan.fit_sampling();
        plan.fit_cache_marks();
        if request.output == OutputFormat::JsonObject && plan.is_claude_api() {
            plan.instruct("Reply with one JSON object and nothing else.");
        }
        Ok(plan)
    }

    /// The settings that the provider is not given as they were asked for.
    pub fn adjusted(&self) -> Vec<&'static str> {
        let (asked, sent) = (&self.request.sampling, &self.sampling);
        let differs = |asked: Option<f64>, sent: Option<f64>| {
            asked.unwrap_or_default() != sent.unwrap_or_default()
        };
        let strict = self.tools.iter().any(|offered| offered.tool.strict);
        let changes = [
            ("temperature", asked.temperature != sent.temperature),
            ("top_p", asked.top_p != sent.top_p),
            ("top_k", asked.top_k != sent.top_k),
            ("min_p", differs(asked.min_p, sent.min_p)),
            ("frequency_penalty", differs(asked.frequency_penalty, sent.frequency_penalty)),
            ("presence_penalty", differs(asked.presence_penalty, sent.presence_penalty)),
            ("seed", asked.seed != sent.seed),
            ("max_tokens", self.request.max_tokens.is_some_and(|cap| Some(cap) != self.max_tokens)),
            ("reasoning", self.overrules_reasoning()),
            ("strict", strict && self.lacks_tool_options()),
        ];
        changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }

    /// Whether the model does without reasoning that was asked for, or reasons though told not to.
    fn overrules_reasoning(&self) -> bool {
        match self.request.reasoning {
            None => false,
            Some(Reasoning::Off) => self.target.rules.always_thinks,
            Some(_) => !self.thinks(),
        }
    }

    fn thinks(&self) -> bool {
        self.reasoning.is_some_and(|reasoning| reasoning != Reasoning::Off)
    }

    /// Whether the API has no word for strict tools, nor for one call at a time.
    fn lacks_tool_options(&self) -> bool {
        matches!(self.target.dialect, Dialect::Gemini | Dialect::Converse)
    }

    pub fn encode(self, stream: bool) -> (Bytes, Decoder) {
        let body = json::document(|root| match self.target.dialect {
            Dialect::Chat => openai::encode_request(root, &self, stream),
            Dialect::Messages => anthropic::encode_request(root, &self, stream),
            Dialect::Responses => responses::encode_request(root, &self, stream),
            Dialect::Gemini => gemini::encode_request(root, &self),
            Dialect::Converse => bedrock::encode_request(root, &self),
        });
        let renamed = self.tools.iter().filter(|offered| offered.name != offered.tool.name);
        let aliases = renamed.map(|offered| (offered.name.to_string(), offered.tool.name.clone()));
        let decoder = Decoder::new(self.target.dialect, &body, aliases.collect());
        (body, decoder)
    }

    /// The word for how hard to think, in an API that takes one.
    pub fn effort(&self) -> Option<&'a str> {
        let rules = &self.target.rules;
        let lowest = rules.lowest_effort.as_deref();
        match self.reasoning? {
            Reasoning::Off => lowest,
            Reasoning::Effort(Effort::Minimal) if lowest == Some("minimal") => lowest,
            Reasoning::Effort(Effort::Minimal | Effort::Low) => Some("low"),
            Reasoning::Effort(Effort::Medium) => Some("medium"),
            Reasoning::Effort(Effort::High) => Some("high"),
            Reasoning::Effort(Effort::Max) => rules.highest_effort.as_deref().or(Some("high")),
            Reasoning::Adaptive | Reasoning::Budget(_) => None,
        }
    }

    pub fn tools_forbid_reasoning(&self) -> bool {
        self.target.dialect == Dialect::Chat
            && self.target.rules.needs_responses == NeedsResponses::ForTools
            && !self.tools.is_empty()
    }

    fn is_claude_api(&self) -> bool {
        matches!(self.target.dialect, Dialect::Messages | Dialect::Converse)
    }

    fn instruct(&mut self, text: &str) {
        self.history.system.push(Block::text(text));
    }

    fn fit_tools(&mut self) -> Result<(), Fault> {
        let (dialect, has_choice) = (self.target.dialect, self.target.rules.tool_choice);
        match &mut self.tool_choice {
            ToolChoice::Named(name) => {
                let chosen = self.tools.iter().find(|offered| offered.tool.name == *name);
                let chosen = chosen.ok_or_else(|| {
                    Fault::invalid(format!("`tool_choice` names `{name}`, which is not in `tools`"))
                })?;
                *name = chosen.name.to_string();
                if !has_choice {
                    self.tools.retain(|offered| offered.name == *name);
                }
            }
            ToolChoice::None if !has_choice || dialect == Dialect::Converse => self.tools.clear(),
            _ => {}
        }
        if !has_choice && !self.tools.is_empty() && self.tool_choice != ToolChoice::Auto {
            self.instruct("You must answer with a tool call.");
        }
        if !has_choice || self.tools.is_empty() {
            self.tool_choice = ToolChoice::Auto;
        }
        let serial = self.request.parallel_tool_calls == Some(false);
        if serial && !self.tools.is_empty() && self.lacks_tool_options() {
            self.instruct("Make at most one tool call in each reply.");
        }
        if self.tools.is_empty() && dialect == Dialect::Converse {
            self.history.retell_tools();
        }
        Ok(())
    }

    fn check_stops(&self) -> Result<(), Fault> {
        let most = match self.target.dialect {
            Dialect::Responses => Some(0),
            _ => self.target.rules.max_stops,
        };
        match most.filter(|most| self.stop.len() > *most) {
            None => Ok(()),
            Some(0) => Err(untranslatable("stop sequences")),
            Some(most) => Err(untranslatable(format!("more than {most} stop sequences"))),
        }
    }

    fn fit_max_tokens(&mut self) {
        let most = self.target.rules.max_output;
        // Messages requires a cap, and Bedrock's default is too small to think in.
        let required = match self.target.dialect {
            Dialect::Messages => true,
            Dialect::Converse => most.is_some() || self.request.reasoning.is_some(),
            _ => false,
        };
        let default = required.then(|| most.map_or(8192, |most| most.min(32_000)));
        let least = if self.target.dialect == Dialect::Responses { 16 } else { 0 };
        let wanted = self.request.max_tokens.or(default);
        self.max_tokens = wanted.map(|cap| cap.min(most.unwrap_or(u32::MAX)).max(least));
    }

    fn fit_reasoning(&self, wanted: Reasoning) -> Option<Reasoning> {
        let Target { dialect, rules, .. } = self.target;
        let budgets = matches!(dialect, Dialect::Messages | Dialect::Converse | Dialect::Gemini);
        let fitted = match (wanted, rules.thinking) {
            (_, Thinking::None) => return None,
            _ if self.tools_forbid_reasoning() => Reasoning::Off,
            (Reasoning::Off, _) if rules.always_thinks => return None,
            (Reasoning::Budget(tokens), style) if !budgets || style == Thinking::Adaptive => {
                Reasoning::Effort(effort_of(tokens))
            }
            (Reasoning::Effort(effort), Thinking::Budget | Thinking::BudgetOrAdaptive)
                if budgets =>
            {
                Reasoning::Budget(budget_of(effort))
            }
            (Reasoning::Adaptive, Thinking::Budget) if self.is_claude_api() => {
                Reasoning::Budget(budget_of(Effort::Medium))
            }
            _ => wanted,
        };
        match fitted {
            Reasoning::Budget(tokens) if self.is_claude_api() => {
                let forced =
                    matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
                if forced || self.history.continues_unthinking_turn() {
                    return None;
                }
                claude_budget(tokens, self.max_tokens?).map(Reasoning::Budget)
            }
            _ => Some(fitted),
        }
    }

    fn fit_sampling(&mut self) {
        let Target { dialect, rules, .. } = self.target;
        let thinks = self.thinks();
        let hottest = if self.is_claude_api() { 1.0 } else { 2.0 };
        let sampling = &mut self.sampling;
        if rules.sampling == SamplingRule::Fixed
            || (rules.sampling == SamplingRule::UnlessThinking && thinks)
        {
            *sampling = Sampling { seed: sampling.seed, ..Sampling::default() };
        }
        sampling.temperature = sampling.temperature.map(|temperature| temperature.min(hottest));
        if rules.temperature_excludes_top_p && sampling.temperature.is_some() {
            sampling.top_p = None;
        }
        let (has_top_k, has_min_p, has_penalties_and_seed) = match dialect {
            Dialect::Chat => (rules.extra_sampling, rules.extra_sampling, true),
            Dialect::Messages => (true, false, false),
            Dialect::Responses => (false, false, false),
            Dialect::Gemini => (true, false, true),
            Dialect::Converse => (rules.extra_sampling, false, false),
        };
        sampling.top_k.take_if(|_| !has_top_k);
        sampling.min_p.take_if(|_| !has_min_p);
        if !has_penalties_and_seed {
            (sampling.frequency_penalty, sampling.presence_penalty, sampling.seed) =
                (None, None, None);
        }
    }

    /// Keeps the last marks, since a mark caches everything before it.
    fn fit_cache_marks(&mut self) {
        let kept = if self.target.rules.cache_marks { MAX_CACHE_MARKS } else { 0 };
        let History { system, turns } = &mut self.history;
        let blocks = system.iter_mut().chain(turns.iter_mut().flat_map(|turn| &mut turn.blocks));
        let marks = self.tools.iter_mut().map(|offered| &mut offered.cache);
        let marks = marks.chain(blocks.map(|block| &mut block.cache));
        for mark in marks.rev().filter(|mark| mark.is_some()).skip(kept) {
            *mark = None;
        }
    }
}

/// A budget that Claude accepts under `max_tokens`. One that does not fit leaves room for an answer.
pub fn claude_budget(wanted: u32, max_tokens: u32) -> Option<u32> {
    let budget = if wanted < max_tokens { wanted } else { max_tokens / 4 * 3 };
    Some(budget.max(MIN_BUDGET)).filter(|budget| *budget < max_tokens)
}

pub fn budget_of(effort: Effort) -> u32 {
    match effort {
        Effort::Minimal => MIN_BUDGET,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        Effort::Max => 24_576,
    }
}

fn effort_of(budget: u32) -> Effort {
    match budget {
        ..4096 => Effort::Low,
        4096..16_384 => Effort::Medium,
        _ => Effort::High,
    }
}

/// Reads a client's word for how hard to think.
pub fn parse_effort(word: &str) -> Result<Reasoning, Fault> {
    Ok(Reasoning::Effort(match word {
        "none" => return Ok(Reasoning::Off),
        "minimal" => Effort::Minimal,
        "low" => Effort::Low,
        "medium" => Effort::Medium,
        "high" => Effort::High,
        "xhigh" | "max" => Effort::Max,
        _ => return Err(untranslatable(format!("the reasoning effort `{word}`"))),
    }))
}
