//! A turn and its tools as a trace shows them.

use std::pin::pin;

use crate::chat::{ToolCall, ToolResult};
use crate::event::{CallReport, Ending, Failure, Report};
use crate::tools::{Context, Dispatcher};
use crate::trace::{self, Kind, Parent, Span};
use crate::transcript::Located;

/// A model makes up the names of its calls.
const MAX_NAME_CHARS: usize = 128;

pub(super) fn begin_turn(place: &Located, parent: Option<Parent>) -> Option<Span> {
    let mut span =
        Span::start(Kind::Internal, format_args!("invoke_agent {}", place.agent), parent)?;
    span.set("gen_ai.operation.name", "invoke_agent");
    span.set("gen_ai.provider.name", "crabtalk");
    span.set_text("gen_ai.agent.name", &place.agent);
    span.set("gen_ai.conversation.id", place.id.to_string());
    Some(span)
}

pub(super) fn end_turn(span: Option<Span>, report: &Report) {
    let Some(mut span) = span else { return };
    span.set_text("gen_ai.request.model", &report.spent.model);
    let ending = match &report.ending {
        Ending::Answered => "answered",
        Ending::Cancelled => "cancelled",
        Ending::Paused => "paused",
        Ending::Failed(failure) => {
            // A failure's own words may quote the conversation.
            let is_models = matches!(failure, Failure::Model(_) | Failure::ContextFull(_));
            span.fail(if is_models { "model_error" } else { "stopped" }, "the turn failed");
            "failed"
        }
    };
    span.set("crabtalk.ending", ending);
}

pub(super) async fn call_tool(
    dispatcher: &Dispatcher,
    context: &Context,
    call: &ToolCall,
) -> (ToolResult, CallReport) {
    let (name, above) = (&call.name, Parent::current());
    let span =
        Span::start(Kind::Internal, format_args!("execute_tool {name:.MAX_NAME_CHARS$}"), above);
    let parent = span.as_ref().map(Span::as_parent);
    let (result, report) = trace::within(parent, pin!(dispatcher.call(context, call))).await;
    if let Some(mut span) = span {
        span.set("gen_ai.operation.name", "execute_tool");
        span.set("gen_ai.tool.name", format!("{:.MAX_NAME_CHARS$}", call.name));
        span.set("gen_ai.tool.call.id", format!("{:.MAX_NAME_CHARS$}", call.id));
        span.set("gen_ai.tool.type", "function");
        if result.is_error {
            span.fail(
                "tool_error",
                if report.never_began { "it was not run" } else { "it failed" },
            );
        }
        if span.shows_content() && !context.is_local_only() {
            span.set_text("gen_ai.tool.call.arguments", &trace::shortened(&call.arguments));
            span.set_text("gen_ai.tool.call.result", &trace::shortened(&result.text()));
        }
    }
    (result, report)
}
