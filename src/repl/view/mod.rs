//! The ways of showing a turn: live on a terminal, as plain text for a pipe, or as JSON.

mod json;
mod plain;
mod rich;

use std::io;

use ratatui::text::Line;

pub use json::Json;
pub use plain::Plain;
pub use rich::Rich;

use crate::protocol::Event;
use crate::terminal::Output;

/// What stands below a turn's output, and changes from one frame to the next.
pub enum Foot {
    /// What the turn is doing, if not just working, and the next message as typed so far.
    Status {
        activity: Option<&'static str>,
        draft: Vec<Line<'static>>,
    },
    Question(Vec<Line<'static>>),
}

pub trait View {
    fn event(&mut self, event: &Event) -> io::Result<()>;

    /// Adds lines that are no part of the answer, such as a question and what was chosen.
    fn aside(&mut self, lines: Vec<Line<'static>>) -> io::Result<()>;

    /// Called many times a second while the turn runs.
    fn refresh(&mut self, foot: Foot) -> io::Result<()>;

    /// The diff that an approval is about, if this view can tell.
    fn change_to_approve(&mut self, _question: &str) -> Option<Vec<Line<'static>>> {
        None
    }

    /// Whether the view owns the screen, so that keys can be read for the whole turn.
    fn is_live(&self) -> bool {
        false
    }
}

/// The richest view that stdout and stderr allow.
pub fn for_outputs() -> Box<dyn View> {
    if Output::Stdout.is_terminal() && Output::Stderr.is_terminal() {
        Box::new(Rich::new())
    } else {
        Box::new(Plain::new())
    }
}
