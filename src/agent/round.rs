//! A round of tool calls: run them side by side, serve what they ask of the session, store each result.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::ScheduleCall;
use super::audience::Audience;
use super::delegation::{self, Parent};
use super::sessions::Sessions;
use super::turn::Turn;
use crate::chat::{Role, ToolCall, ToolResult};
use crate::protocol::Event;
use crate::protocol::wire::{self, AgentEventKind};
use crate::tools::{self, HostRequest, ScheduleAction};
use crate::transcript::{Entry, Log};

const INTERRUPTED: &str = "interrupted: the daemon stopped before this call's result was saved. It may have run in \
                           part or in full, and was not run again.";
const PARALLEL_CALLS: usize = 16;
const SAME_FAILURES: u32 = 3;

impl Turn<'_> {
    /// The results, in the order that they came.
    pub async fn run_round(&mut self, calls: &[ToolCall]) -> Result<Vec<ToolResult>> {
        block_in_place(|| self.log.sync())?;
        self.publish(AgentEventKind::ToolStart, || {
            calls.iter().map(describe).collect::<Vec<_>>().join(", ")
        });
        self.audience
            .tell(Event::ToolStart(wire::ToolStartEvent {
                calls: calls.iter().map(call_info).collect(),
            }))
            .await;

        let (sessions, context) = (self.sessions, self.tools.clone());
        let host = Host {
            sessions,
            context: &context,
            audience: self.audience.clone(),
            parent: self.parent.clone(),
            task_slots: Semaphore::new(context.config.system.tasks.max_concurrent.max(1)),
        };
        let timed: Vec<_> = calls.iter().map(|call| timed_call(sessions, &context, call)).collect();
        let mut running = futures_util::stream::iter(timed).buffer_unordered(PARALLEL_CALLS);
        let mut serving = FuturesUnordered::new();
        let (mut results, mut saved) = (Vec::new(), Ok(()));
        // A failed save waits for the other calls, so that none of them is left running.
        while results.len() < calls.len() || !serving.is_empty() {
            tokio::select! {
                Some(request) = self.host.recv() => serving.push(host.serve(request)),
                Some(()) = serving.next() => {}
                Some((call, result, duration_ms)) = running.next() => {
                    saved = saved.and(block_in_place(|| self.log.append(Entry::result(result.clone()))));
                    self.report(call, &result, duration_ms).await;
                    results.push(result);
                }
            }
        }
        self.publish(AgentEventKind::ToolsComplete, String::new);
        self.audience.tell(Event::ToolsComplete(wire::ToolsCompleteEvent {})).await;
        saved.map(|()| results)
    }

    async fn report(&self, call: &ToolCall, result: &ToolResult, duration_ms: u64) {
        let (output, is_error) = (result.text(), result.is_error);
        self.publish(AgentEventKind::ToolResult, || {
            format!(
                "{duration_ms}ms {}{}: {}",
                call.name,
                if is_error { " failed" } else { "" },
                glimpse(&output)
            )
        });
        let event = wire::ToolResultEvent {
            call_id: result.call_id.clone(),
            output,
            duration_ms,
            is_error,
        };
        self.audience.tell(Event::ToolResult(event)).await;
    }
}

async fn timed_call<'a>(
    sessions: &Sessions,
    context: &tools::Context,
    call: &'a ToolCall,
) -> (&'a ToolCall, ToolResult, u64) {
    let started = Instant::now();
    let result = sessions.services.tools.call(context, call).await;
    (call, result, started.elapsed().as_millis() as u64)
}

/// Does for tools what only their session can.
struct Host<'a> {
    sessions: &'a std::sync::Arc<Sessions>,
    context: &'a tools::Context,
    audience: Audience,
    parent: Option<Parent>,
    task_slots: Semaphore,
}

impl Host<'_> {
    async fn serve(&self, request: HostRequest) {
        match request {
            HostRequest::Ask { questions, approval, mut reply } => {
                let asking = async {
                    match &self.parent {
                        Some(parent) => parent.ask(self.sessions, questions, approval).await,
                        None => self.audience.ask(questions, approval).await,
                    }
                };
                tokio::select! {
                    answer = asking => drop(reply.send(answer)),
                    () = reply.closed() => {}
                }
            }
            HostRequest::Delegate { tasks, reply } => {
                let root = self.parent.as_ref().map_or(&self.audience, |parent| &parent.audience);
                let _ = reply.send(
                    delegation::run(self.sessions, self.context, root, &self.task_slots, tasks)
                        .await,
                );
            }
            HostRequest::Schedule { request, reply } => {
                let (agent, skill) = (&self.context.agent.name, request.skill.as_deref());
                if request.action == ScheduleAction::Create
                    && let Err(error) = self.sessions.require_skill(agent, skill).await
                {
                    return drop(reply.send(Err(format!("{error:#}"))));
                }
                let call = ScheduleCall { session: self.context.session, request: *request, reply };
                let _ = self.sessions.services.schedule.send(call).await;
            }
        }
    }
}

/// Gives a result to each call of the last reply that has none.
pub fn close_open_calls(log: &mut Log) -> Result<()> {
    let mut answered = Vec::new();
    let mut open = Vec::new();
    for entry in log.entries().iter().rev().take_while(|entry| !entry.is_prompt()) {
        if entry.message.role == Role::Assistant {
            let unanswered =
                entry.message.tool_calls().filter(|call| !answered.contains(&&call.id));
            open.extend(unanswered.map(|call| ToolResult::error(&call.id, INTERRUPTED)));
            break;
        }
        answered.extend(entry.message.tool_results().map(|result| &result.call_id));
    }
    open.into_iter().try_for_each(|result| block_in_place(|| log.append(Entry::result(result))))
}

/// How often each call has failed since anything last worked.
#[derive(Default)]
pub struct Failures(HashMap<(String, String), u32>);

impl Failures {
    pub fn note(&mut self, calls: &[ToolCall], results: &[ToolResult]) -> Result<()> {
        if results.iter().any(|result| !result.is_error) {
            self.0.clear();
            return Ok(());
        }
        for call in calls {
            let count = self.0.entry((call.name.clone(), call.arguments.clone())).or_default();
            *count += 1;
            let cause =
                results.iter().find(|result| result.call_id == call.id).map(ToolResult::text);
            ensure!(
                *count < SAME_FAILURES,
                "stopped a loop: the same {} call failed {SAME_FAILURES} times ({})",
                call.name,
                glimpse(&cause.unwrap_or_default())
            );
        }
        Ok(())
    }
}

pub fn call_info(call: &ToolCall) -> wire::ToolCallInfo {
    wire::ToolCallInfo {
        name: call.name.clone(),
        arguments: call.arguments.clone(),
        id: call.id.clone(),
    }
}

/// A call's name, and for `bash` its command.
fn describe(call: &ToolCall) -> String {
    let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    match arguments.get("command").and_then(|command| command.as_str()) {
        Some(command) if call.name == "bash" => format!("bash({})", glimpse(command)),
        _ => call.name.clone(),
    }
}

pub fn glimpse(text: &str) -> String {
    text.trim_start().lines().next().unwrap_or_default().chars().take(200).collect()
}
