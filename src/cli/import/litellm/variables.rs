//! `os.environ/X`, the variables that LiteLLM reads unasked, and those that its config sets.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::notes::Notes;
use super::section::Section;
use crate::config::Env;

const REFERENCE: &str = "os.environ/";

pub struct Variables {
    /// `environment_variables`, which win over the environment's.
    set: BTreeMap<String, String>,
    section: Section,
    /// Only tells which of several spellings is in use. No value of it is copied.
    env: Env,
    used: RefCell<BTreeSet<String>>,
}

impl Variables {
    pub fn new(section: Section, env: Env) -> Self {
        let mut taken = section.clone();
        let set =
            section.names().into_iter().filter_map(|name| Some((name.clone(), taken.text(&name)?)));
        Self { set: set.collect(), section, env, used: RefCell::default() }
    }

    /// Takes a text setting, in our notation.
    pub fn take(&self, section: &mut Section, name: &str) -> Option<String> {
        let text = section.text(name)?;
        Some(match text.trim().strip_prefix(REFERENCE) {
            Some(variable) => self.reference(variable, None),
            None => text,
        })
    }

    /// A reference to the first of `names` that is set, or else to the first.
    pub fn any(&self, names: &[&str], default: Option<&str>) -> Option<String> {
        match names.iter().find(|name| self.is_set(name)).or(names.first()) {
            Some(name) => Some(self.reference(name, default)),
            None => default.map(String::from),
        }
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.set.contains_key(name) || self.env.get(name).is_some()
    }

    fn reference(&self, name: &str, default: Option<&str>) -> String {
        self.used.borrow_mut().insert(name.to_owned());
        let name = match self.set.get(name).map(|value| (value, value.strip_prefix(REFERENCE))) {
            Some((value, None)) => return value.clone(),
            Some((_, Some(other))) => other,
            None => name,
        };
        match default {
            Some(default) => format!("${{{name}:-{default}}}"),
            None => format!("${{{name}}}"),
        }
    }

    pub fn finish(self, notes: &mut Notes) {
        let used = self.used.into_inner();
        for name in self.section.names().into_iter().filter(|name| !used.contains(name)) {
            let note = "not set by the config: set it in the gateway's environment if it is needed";
            notes.risks.add(self.section.place(&name), note);
        }
        let is_plain = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        for name in used.iter().filter(|name| !is_plain(name) && !self.set.contains_key(*name)) {
            let note =
                "a variable's name has only letters, digits and `_`: rename it in the result";
            notes.changed.add(format!("{REFERENCE}{name}"), note);
        }
    }
}
