//! What the user must know about the result. A note names a setting, and never shows its value.

use std::fmt;

use serde::Serialize;

/// A note on many deployments names only the first few.
const PLACES_SHOWN: usize = 4;

#[derive(Default, Serialize)]
pub struct Notes {
    /// The result may be less safe than the original, or spend more.
    pub risks: List,
    pub left_out: List,
    pub changed: List,
}

#[derive(Default, Serialize)]
pub struct List(Vec<Note>);

#[derive(Serialize)]
struct Note {
    settings: Vec<String>,
    note: String,
}

impl List {
    /// The same setting of several deployments makes one line.
    pub fn add(&mut self, setting: impl Into<String>, note: impl Into<String>) {
        let (setting, note) = (setting.into(), note.into());
        let name =
            |place: &str| Some(place.strip_prefix("model_list[")?.split_once(']')?.1.to_owned());
        let own = name(&setting);
        let is_like = |old: &&mut Note| {
            own.is_some() && old.note == note && old.settings.first().and_then(|it| name(it)) == own
        };
        match self.0.iter_mut().find(is_like) {
            Some(old) => old.settings.push(setting),
            None => self.0.push(Note { settings: vec![setting], note }),
        }
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("May be less safe than LiteLLM, or spend more", &self.risks),
            ("Left out", &self.left_out),
            ("Changed", &self.changed),
        ];
        for (heading, List(notes)) in lists.into_iter().filter(|(_, list)| !list.0.is_empty()) {
            writeln!(f, "{heading}:")?;
            for Note { settings, note } in notes {
                let (shown, more) = settings.split_at(settings.len().min(PLACES_SHOWN));
                write!(f, "  {}", shown.join(", ").replace('\n', " "))?;
                if !more.is_empty() {
                    write!(f, " and {} more", more.len())?;
                }
                writeln!(f, ": {}", note.replace('\n', " "))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
