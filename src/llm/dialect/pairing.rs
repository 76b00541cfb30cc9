//! Joins results to their calls, in the formats whose calls need have no id.

use std::collections::VecDeque;

use super::names;

/// More calls than any model makes in a turn. It bounds the search for each result's call.
const MAX_OPEN: usize = 1024;

#[derive(Default)]
pub struct Pairing {
    made: usize,
    /// The id and the name of each call that has no result yet.
    open: VecDeque<(String, String)>,
    has_results: bool,
}

impl Pairing {
    /// A call's id. One that is made up is the same in each request, so prompt caches hold.
    pub fn call(&mut self, id: Option<String>, name: &str) -> String {
        if std::mem::take(&mut self.has_results) {
            self.open.clear();
        }
        if self.open.len() == MAX_OPEN {
            self.open.pop_front();
        }
        self.made += 1;
        let id = id.filter(|id| !id.is_empty()).unwrap_or_else(|| names::nth_call_id(self.made));
        self.open.push_back((id.clone(), name.to_owned()));
        id
    }

    /// The conversation has gone on, so the calls that are still open stay unanswered.
    pub fn move_on(&mut self) {
        self.has_results = true;
    }

    /// The id of the call that a result answers: by its id, else its name, else its place.
    pub fn result(&mut self, id: Option<String>, name: Option<&str>) -> String {
        self.has_results = true;
        let by_id = self.open.iter().position(|(open, _)| Some(open) == id.as_ref());
        let by_name = || self.open.iter().position(|(_, open)| Some(open.as_str()) == name);
        let found = self.open.remove(by_id.or_else(by_name).unwrap_or(0));
        found.map(|(id, _)| id).or(id).unwrap_or_else(|| name.unwrap_or_default().to_owned())
    }
}
