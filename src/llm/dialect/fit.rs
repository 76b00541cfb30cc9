//! A request fitted to its target's rules, so that writing it out cannot fail.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::Value;
use serde_json::value::RawValue;

use super::effort::{self, budget_of, claude_budget, effort_of};
use super::history::History;
use super::stops::Stops;
use super::{Dialect, Target, json, names, schema};
use crate::chat::{
    Block, CacheMark, Effort, Fault, Message, OutputFormat, Reasoning, Request, Role, Sampling,
    Tool, ToolChoice,
};
use crate::config::provider::{NeedsResponses, Rules, StrictSchemas, Thinking, Tuning};

const MAX_CACHE_MARKS: usize = 4;

pub struct FittedRequest<'a> {
    pub target: &'a Target,
    pub request: &'a Request,
    pub history: History,
    pub tools: Vec<OfferedTool<'a>>,
    pub tool_choice: ToolChoice,
    pub max_tokens: Option<u32>,
    pub sampling: Sampling,
    pub stop: Vec<&'a str>,
    /// The stop sequences that the provider does not take, at which the reply is cut here.
    pub unsent_stops: Vec<String>,
    /// Only a kind that the target's dialect and model accept.
    pub reasoning: Option<Reasoning>,
    /// Whether the output's schema is marked `strict`.
    pub strict_output: bool,
    /// Whether a forced tool call has become an instruction.
    asks_for_call: bool,
}

pub struct OfferedTool<'a> {
    pub tool: &'a Tool,
    /// The name that the provider sees.
    pub name: Cow<'a, str>,
    pub parameters: Cow<'a, RawValue>,
    pub strict: bool,
    pub cache: Option<CacheMark>,
}

impl<'a> OfferedTool<'a> {
    fn new(tool: &'a Tool, target: &Target) -> Self {
        let portable = || schema::parameters(&tool.parameters);
        let strict = tool.strict && may_be_strict(&portable(), target);
        let parameters = match strict && target.dialect.is_claudes() {
            true => Cow::Owned(json::raw(&schema::for_claude(portable().into_owned()))),
            false => Cow::Borrowed(tool.parameters.sent_as(|| json::raw(&portable()))),
        };
        let name = names::tool_name(target.dialect, &tool.name);
        let cache = tool.cache.filter(|_| target.rules.tool_cache_marks);
        Self { tool, name, parameters, strict, cache }
    }

    /// Bedrock refuses an empty one.
    pub fn description(&self) -> Option<&str> {
        Some(self.tool.description.as_str()).filter(|text| !text.trim().is_empty())
    }
}

impl<'a> FittedRequest<'a> {
    pub fn new(
        request: &'a Request,
        target: &'a Target,
        trust_unlabelled: bool,
    ) -> Result<Self, Fault> {
        let mut names = HashSet::new();
        let tools = request.tools.iter().filter(|tool| names.insert(&tool.name));
        let mut fitted = Self {
            target,
            request,
            history: History::new(&request.messages, target, trust_unlabelled)?,
            tools: tools.map(|tool| OfferedTool::new(tool, target)).collect(),
            tool_choice: request.tool_choice.clone(),
            max_tokens: None,
            sampling: request.sampling.clone(),
            stop: Vec::new(),
            unsent_stops: Vec::new(),
            reasoning: None,
            strict_output: false,
            asks_for_call: false,
        };
        fitted.fit_tools()?;
        fitted.fit_stops()?;
        fitted.fit_max_tokens();
        fitted.reasoning = request.reasoning.and_then(|wanted| fitted.fit_reasoning(wanted));
        fitted.fit_bound_thinking();
        fitted.fit_sampling();
        fitted.fit_output();
        fitted.fit_cache_marks();
        Ok(fitted)
    }

    /// The settings that the provider is not given as they were asked for.
    pub fn adjusted(&self) -> Vec<&'static str> {
        let (asked, sent) = (&self.request.sampling, &self.sampling);
        let differs = |asked: Option<f64>, sent: Option<f64>| {
            asked.unwrap_or_default() != sent.unwrap_or_default()
        };
        let strict_output =
            matches!(self.request.output, OutputFormat::JsonSchema { strict: true, .. });
        let relaxed = self.tools.iter().any(|offered| offered.tool.strict && !offered.strict)
            || (strict_output && !self.strict_output);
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
            ("strict", relaxed),
            ("tool_choice", self.asks_for_call),
            ("stop", !self.unsent_stops.is_empty()),
            ("prefill", self.history.told_to_continue),
        ];
        changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }

    /// Whether the model does without reasoning that was asked for, or reasons though told not to.
    fn overrules_reasoning(&self) -> bool {
        match self.request.reasoning {
            None => false,
            Some(Reasoning::Off) => self.rules().always_thinks,
            Some(_) => !self.thinks(),
        }
    }

    fn thinks(&self) -> bool {
        self.reasoning.is_some_and(|reasoning| reasoning != Reasoning::Off)
    }

    /// Whether the caller wants to see the reasoning, of which most models show nothing unasked.
    pub fn shows_thinking(&self) -> bool {
        self.thinks() && self.request.reasoning.is_some_and(|asked| asked != Reasoning::Off)
    }

    /// The word for how hard to think, in an API that takes one.
    pub fn effort(&self) -> Option<&'a str> {
        let rules = self.rules();
        if !rules.takes(Tuning::ReasoningEffort, true) {
            return None;
        }
        match self.reasoning {
            _ if self.tools_forbid_reasoning() => Some("none"),
            Some(Reasoning::Off) => rules.lowest_effort.as_deref(),
            Some(Reasoning::Effort(wanted)) => {
                Some(effort::nearest(effort::word_for(wanted), rules))
            }
            None | Some(Reasoning::Adaptive | Reasoning::Budget(_)) => None,
        }
    }

    fn rules(&self) -> &'a Rules {
        &self.target.rules
    }

    fn tools_forbid_reasoning(&self) -> bool {
        self.target.dialect == Dialect::Chat
            && !self.tools.is_empty()
            && chat_tools_forbid_reasoning(self.rules())
    }

    fn instruct(&mut self, text: &str) {
        self.history.system.push(Block::text(text));
    }

    fn fit_tools(&mut self) -> Result<(), Fault> {
        let (dialect, has_choice) = (self.target.dialect, self.rules().tool_choice);
        let can_force = has_choice && self.rules().forced_tools;
        match &mut self.tool_choice {
            ToolChoice::Named(name) => {
                let chosen = self.tools.iter().find(|offered| offered.tool.name == *name);
                let chosen = chosen.ok_or_else(|| {
                    Fault::invalid(format!("`tool_choice` names `{name}`, which is not in `tools`"))
                })?;
                *name = chosen.name.to_string();
                if !can_force {
                    self.tools.retain(|offered| offered.name == *name);
                }
            }
            ToolChoice::None if !has_choice || dialect == Dialect::Converse => self.tools.clear(),
            _ => {}
        }
        self.asks_for_call = self.forces_a_call() && !can_force && !self.tools.is_empty();
        if self.asks_for_call {
            self.instruct("You must answer with a tool call.");
        }
        if self.asks_for_call || self.tools.is_empty() {
            self.tool_choice = ToolChoice::Auto;
        }
        let serial = self.request.parallel_tool_calls == Some(false) && !self.tools.is_empty();
        if serial && matches!(dialect, Dialect::Gemini | Dialect::Converse) {
            self.instruct("Make at most one tool call in each reply.");
        }
        if self.tools.is_empty() && dialect == Dialect::Converse {
            self.history.tools_as_text();
        }
        Ok(())
    }

    fn forces_a_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    fn fit_stops(&mut self) -> Result<(), Fault> {
        let request = self.request;
        for stop in request.stop.iter().filter(|stop| !stop.is_empty()) {
            if takes_stop(self.target, self.stop.len(), stop) {
                self.stop.push(stop);
            } else {
                self.unsent_stops.push(stop.clone());
            }
        }
        Stops::check(&self.unsent_stops)
    }

    fn fit_max_tokens(&mut self) {
        let most = self.rules().max_output;
        // Messages requires a cap, and Bedrock's default is too small to think in.
        let (required, least) = match self.target.dialect {
            Dialect::Messages => (true, 0),
            Dialect::Converse => (most.is_some() || self.request.reasoning.is_some(), 1),
            Dialect::Responses => (false, 16),
            Dialect::Chat | Dialect::Gemini => (false, 1),
        };
        let default = required.then(|| most.map_or(8192, |most| most.min(32_000)));
        let wanted = self.request.max_tokens.or(default);
        self.max_tokens = wanted.map(|cap| cap.min(most.unwrap_or(u32::MAX)).max(least));
    }

    fn fit_reasoning(&self, wanted: Reasoning) -> Option<Reasoning> {
        let Target { dialect, rules, .. } = self.target;
        let budgets = dialect.is_claudes() || *dialect == Dialect::Gemini;
        let has_off = !rules.always_thinks || (rules.thinks_between_tools && dialect.is_claudes());
        let wanted = match wanted {
            Reasoning::Off if !has_off => Reasoning::Effort(Effort::Minimal),
            wanted => wanted,
        };
        let fitted = match (wanted, rules.thinking) {
            (_, Thinking::None) => return None,
            _ if self.tools_forbid_reasoning() => Reasoning::Off,
            (Reasoning::Budget(tokens), style)
                if !budgets || matches!(style, Thinking::Adaptive | Thinking::Effort) =>
            {
                Reasoning::Effort(effort_of(tokens))
            }
            (Reasoning::Effort(effort), Thinking::Budget | Thinking::BudgetOrAdaptive)
                if budgets =>
            {
                Reasoning::Budget(budget_of(effort))
            }
            (Reasoning::Adaptive, Thinking::Budget) if dialect.is_claudes() => {
                Reasoning::Budget(budget_of(Effort::Medium))
            }
            _ => wanted,
        };
        match fitted {
            Reasoning::Budget(tokens) if dialect.is_claudes() => {
                if self.forces_a_call() || self.history.continues_unthinking_turn() {
                    return None;
                }
                claude_budget(tokens, self.max_tokens?).map(Reasoning::Budget)
            }
            _ => Some(fitted),
        }
    }

    /// Only adaptive thinking can ask Claude to skip blocks whose prefix has changed. These models
    /// think that way by default. With thinking off, or through Chat, all blocks are left out.
    fn fit_bound_thinking(&mut self) {
        if !self.rules().binds_thinking {
            return;
        }
        if self.target.dialect.is_claudes() && self.reasoning != Some(Reasoning::Off) {
            self.reasoning.get_or_insert(Reasoning::Adaptive);
            return;
        }
        for turn in &mut self.history.turns {
            turn.blocks.retain(|block| !block.is_reasoning());
        }
    }

    fn fit_sampling(&mut self) {
        let (Target { dialect, rules, .. }, thinks) = (self.target, self.thinks());
        let (has_top_k, has_min_p, has_penalties_and_seed) = match dialect {
            Dialect::Chat => (rules.extra_sampling, rules.extra_sampling, true),
            Dialect::Messages => (true, false, false),
            Dialect::Responses => (false, false, false),
            Dialect::Gemini => (true, false, true),
            Dialect::Converse => (rules.extra_sampling, false, false),
        };
        let lacks = |has: bool, parameter| !(has && rules.takes(parameter, thinks));
        let Sampling {
            temperature,
            top_p,
            top_k,
            min_p,
            frequency_penalty,
            presence_penalty,
            seed,
        } = &mut self.sampling;
        *temperature = temperature.map(|asked| asked.min(rules.max_temperature));
        temperature.take_if(|_| lacks(true, Tuning::Temperature));
        let has_top_p = !(rules.temperature_excludes_top_p && temperature.is_some());
        top_p.take_if(|_| lacks(has_top_p, Tuning::TopP));
        top_k.take_if(|_| lacks(has_top_k, Tuning::TopK));
        min_p.take_if(|_| lacks(has_min_p, Tuning::MinP));
        frequency_penalty.take_if(|_| lacks(has_penalties_and_seed, Tuning::FrequencyPenalty));
        presence_penalty.take_if(|_| lacks(has_penalties_and_seed, Tuning::PresencePenalty));
        seed.take_if(|_| lacks(has_penalties_and_seed, Tuning::Seed));
    }

    /// Claude has no JSON mode, and OpenAI's wants the word in a message, not in `instructions`.
    fn fit_output(&mut self) {
        const INSTRUCTION: &str = "Reply with one JSON object and nothing else.";
        match (&self.request.output, self.target.dialect) {
            (OutputFormat::JsonSchema { schema, strict, .. }, dialect) => {
                // The others have no such flag, and always enforce the schema.
                let has_flag = matches!(dialect, Dialect::Chat | Dialect::Responses);
                self.strict_output = *strict && (!has_flag || may_be_strict(schema, self.target));
            }
            (OutputFormat::JsonObject, Dialect::Responses) => {
                self.history
                    .turns
                    .insert(0, Message::new(Role::System, vec![Block::text(INSTRUCTION)]));
            }
            (OutputFormat::JsonObject, Dialect::Chat | Dialect::Messages | Dialect::Converse) => {
                self.instruct(INSTRUCTION);
            }
            _ => {}
        }
    }

    /// Keeps the last marks, since a mark caches everything before it. A long lifetime may not
    /// follow a short one.
    fn fit_cache_marks(&mut self) {
        let kept = if self.rules().cache_marks { MAX_CACHE_MARKS } else { 0 };
        let History { system, turns, .. } = &mut self.history;
        let blocks = system.iter_mut().chain(turns.iter_mut().flat_map(|turn| &mut turn.blocks));
        let marks = self.tools.iter_mut().map(|offered| &mut offered.cache);
        let marks = marks.chain(blocks.map(|block| &mut block.cache));
        let mut marks: Vec<_> = marks.filter(|mark| mark.is_some()).collect();
        let surplus = marks.len().saturating_sub(kept);
        marks.drain(..surplus).for_each(|mark| *mark = None);
        for mark in marks.into_iter().skip_while(|mark| **mark == Some(CacheMark::OneHour)) {
            *mark = Some(CacheMark::FiveMinutes);
        }
    }
}

/// Whether Chat takes tools from this model only with the effort `none`.
pub fn chat_tools_forbid_reasoning(rules: &Rules) -> bool {
    rules.needs_responses == NeedsResponses::ForTools && !rules.always_thinks
}

/// Whether the target takes `stop` after `earlier` others.
pub fn takes_stop(target: &Target, earlier: usize, stop: &str) -> bool {
    target.dialect != Dialect::Responses
        && target.rules.max_stops.is_none_or(|most| earlier < most)
        && !(target.dialect.is_claudes() && stop.trim().is_empty())
}

fn may_be_strict(schema: &Value, target: &Target) -> bool {
    match target.rules.strict_schemas {
        _ if target.dialect == Dialect::Gemini => false,
        StrictSchemas::Any => true,
        StrictSchemas::Closed => schema::is_strict(schema),
        StrictSchemas::None => false,
    }
}
