//! A session's events on the wire: in full for its own clients, and in brief for `subscribe_events`.

use super::answers;
use super::sessions::task_state;
use crate::chat::{ToolCall, Usage};
use crate::event::{CallReport, Ending, Event, Failure, Origin, Report, Said, first_line};
use crate::protocol::wire::stream_event::Event as Wire;
use crate::protocol::wire::{self, AgentEventKind, PromptState, TurnLimit};
use crate::session::Broadcast;

const SKIPPED: &str = "some output is left out here; all of it is in the conversation";

pub fn to_wire(agent: &str, event: Event) -> Option<Wire> {
    Some(match event {
        Event::Waiting(said) => prompt(&said, PromptState::Waiting),
        Event::Started(said) => prompt(&said, PromptState::Started),
        Event::Steered(said) if said.origin == Origin::Hook => {
            Wire::Notice(wire::StreamNotice { content: said.text.clone() })
        }
        Event::Steered(said) => prompt(&said, PromptState::Steered),
        Event::Dropped(id) => {
            let state = PromptState::Dropped.into();
            Wire::Prompt(wire::PromptEvent { id: id.0, state, ..Default::default() })
        }
        Event::Text(content) => Wire::Chunk(wire::StreamChunk { content }),
        Event::Thinking(content) => Wire::Thinking(wire::StreamThinking { content }),
        Event::Calls(calls) => {
            Wire::ToolStart(wire::ToolStartEvent { calls: calls.iter().map(call_info).collect() })
        }
        Event::CallEnded(report) => Wire::ToolResult(result(&report)),
        Event::RoundEnded => Wire::ToolsComplete(wire::ToolsCompleteEvent {}),
        Event::Asked(id, question) => Wire::AskUser(answers::ask(id, &question)),
        Event::Closed(id) => Wire::AskClosed(wire::AskClosedEvent { id: id.0 }),
        Event::Notice(content) => Wire::Notice(wire::StreamNotice { content }),
        Event::Skipped => Wire::Notice(wire::StreamNotice { content: SKIPPED.into() }),
        Event::CaughtUp => Wire::CaughtUp(wire::CaughtUpEvent {}),
        Event::Ended(report) => Wire::End(end(agent, &report)),
        Event::Task(..) | Event::Titled => return None,
    })
}

fn prompt(said: &Said, state: PromptState) -> Wire {
    Wire::Prompt(wire::PromptEvent {
        id: said.id.0,
        state: state.into(),
        content: said.text.clone(),
        speaker: said.person.id.clone(),
        job: job_of(said.origin),
        key: said.key.clone(),
        files: said.files.clone(),
    })
}

pub fn job_of(origin: Origin) -> Option<u64> {
    if let Origin::Job(id) = origin { Some(id) } else { None }
}

pub fn call_info(call: &ToolCall) -> wire::ToolCallInfo {
    let ToolCall { id, name, arguments } = call.clone();
    wire::ToolCallInfo { name, arguments, id }
}

fn result(report: &CallReport) -> wire::ToolResultEvent {
    wire::ToolResultEvent {
        call_id: report.call_id.clone(),
        output: report.output.clone(),
        duration_ms: report.duration.as_millis() as u64,
        is_error: report.is_error,
        diff: report.diff.as_ref().map(answers::diff),
        path: report.location.as_ref().map(|path| path.display().to_string()),
    }
}

pub fn end(agent: &str, report: &Report) -> wire::StreamEnd {
    let Report { ending, spent, .. } = report;
    wire::StreamEnd {
        agent: agent.to_owned(),
        error: ending.error().unwrap_or_default(),
        provider: spent.provider.clone(),
        model: spent.model.clone(),
        usage: Some(token_usage(&spent.usage)),
        cost_microdollars: spent.cost.map(|cost| cost.0),
        context_tokens: clamp(report.context_tokens),
        context_limit: clamp(report.context_limit),
        cancelled: matches!(ending, Ending::Cancelled),
        paused: matches!(ending, Ending::Paused),
        plan: report.is_plan,
        limit: match ending {
            Ending::Failed(Failure::TokenLimit) => TurnLimit::OutputTokens,
            Ending::Failed(Failure::StepLimit(_)) => TurnLimit::ModelCalls,
            _ => TurnLimit::NoLimit,
        }
        .into(),
    }
}

fn token_usage(usage: &Usage) -> wire::TokenUsage {
    let cached = usage.cache_read > 0;
    wire::TokenUsage {
        prompt_tokens: clamp(usage.prompt_tokens()),
        completion_tokens: clamp(usage.completion_tokens()),
        total_tokens: clamp(usage.total()),
        cache_hit_tokens: cached.then(|| clamp(usage.cache_read)),
        cache_miss_tokens: cached.then(|| clamp(usage.prompt_tokens() - usage.cache_read)),
        reasoning_tokens: (usage.reasoning > 0).then(|| clamp(usage.reasoning)),
    }
}

fn clamp(tokens: u64) -> u32 {
    u32::try_from(tokens).unwrap_or(u32::MAX)
}

pub fn brief(Broadcast { agent, session, at, event }: &Broadcast) -> Option<wire::AgentEventMsg> {
    let (kind, content) = match event {
        Event::Text(text) => (AgentEventKind::TextDelta, text.clone()),
        Event::Thinking(text) => (AgentEventKind::ThinkingDelta, text.clone()),
        Event::Calls(calls) => {
            (AgentEventKind::ToolStart, calls.iter().map(brief_call).collect::<Vec<_>>().join(", "))
        }
        Event::CallEnded(report) => {
            let (ms, failed) =
                (report.duration.as_millis(), if report.is_error { " failed" } else { "" });
            let output = first_line(&report.output);
            (AgentEventKind::ToolResult, format!("{ms}ms {}{failed}: {output}", report.tool))
        }
        Event::RoundEnded => (AgentEventKind::ToolsComplete, String::new()),
        Event::Ended(report) => (AgentEventKind::Done, brief_end(report)),
        Event::Task(id, state) => {
            let state = task_state(*state).as_str_name().to_lowercase().replace('_', " ");
            (AgentEventKind::TaskState, format!("task {id} {state}"))
        }
        _ => return None,
    };
    let (agent, timestamp) = (agent.clone(), format!("{at:.3}"));
    Some(wire::AgentEventMsg { agent, session: session.0, kind: kind.into(), content, timestamp })
}

/// A call's name, and for `bash` its command.
fn brief_call(call: &ToolCall) -> String {
    let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    match arguments.get("command").and_then(|command| command.as_str()) {
        Some(command) if call.name == "bash" => format!("bash({})", first_line(command)),
        _ => call.name.clone(),
    }
}

/// `my-model 1.2k in (1.0k cached) / 7 out`, then any error.
fn brief_end(Report { ending, spent, .. }: &Report) -> String {
    let short = |tokens: u64| match tokens {
        ..1_000 => tokens.to_string(),
        1_000..1_000_000 => format!("{:.1}k", tokens as f64 / 1e3),
        _ => format!("{:.1}M", tokens as f64 / 1e6),
    };
    let usage = &spent.usage;
    let cached = (usage.cache_read > 0).then(|| format!(" ({} cached)", short(usage.cache_read)));
    let error = ending.error().map(|error| format!("; error: {error}"));
    let (input, output) = (short(usage.prompt_tokens()), short(usage.completion_tokens()));
    let (cached, error) = (cached.unwrap_or_default(), error.unwrap_or_default());
    format!("{} {input} in{cached} / {output} out{error}", spent.model)
}
