//! The few strings deep in a request that decide its handling, noted while its JSON is checked.

use std::ops::Range;

use super::scan::Member;
use super::seal::LABEL;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Noted {
    Role,
    /// Any `type`.
    Kind,
    /// The call that a tool's result answers, in any of the three formats.
    CallId,
    /// Our label on a signature.
    Label,
}

#[derive(Default)]
pub struct Outline(Vec<(Noted, Range<usize>)>);

impl Outline {
    pub fn note(&mut self, json: &[u8], Member { key, value }: &Member) {
        let (Some([b'"', key @ .., _]), Some([b'"', text @ .., _])) =
            (json.get(key.clone()), json.get(value.clone()))
        else {
            return;
        };
        let noted = match key {
            b"role" => Noted::Role,
            b"type" => Noted::Kind,
            // Chat names stored sound by its id alone.
            b"id" if text.starts_with(b"audio_") => Noted::Kind,
            b"tool_call_id" | b"tool_use_id" | b"call_id" => Noted::CallId,
            _ if key == LABEL.as_bytes() || text.starts_with(LABEL.as_bytes()) => Noted::Label,
            // It could be `type`, spelt so as to dodge a reservation.
            _ if key.windows(4).any(|start| start == br"\u00") => Noted::Kind,
            _ => return,
        };
        self.0.push((noted, value.start + 1..value.end - 1));
    }

    pub fn spans(&self, wanted: Noted) -> impl Iterator<Item = &Range<usize>> {
        self.0.iter().filter(move |(noted, _)| *noted == wanted).map(|(_, span)| span)
    }
}
