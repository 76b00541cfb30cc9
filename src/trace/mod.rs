//! OpenTelemetry traces. Until the `OTEL_*` variables ask for them, no span exists and nothing runs.

mod content;
mod export;
mod span;

pub use self::content::{input_messages, output_messages, shortened};
pub use self::export::{start, stop};
pub use self::span::{Kind, Parent, Span, is_on, within};
