//! What turns took: the footer under each, and the totals that `/usage` shows.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::chat::Microdollars;
use crate::protocol::wire::StreamEnd;

/// As in `gpt-5 · 1.2k in (800 cached) · 45 out · $0.0012 · 3% of context · 2.1s`.
pub fn footer(end: &StreamEnd, elapsed: Duration) -> String {
    let mut spent = Spent::default();
    spent.add(end);
    let model = Some(end.model.clone()).filter(|model| !model.is_empty());
    let context = context_used(end).map(|percent| format!("context {percent}%"));
    let parts = model.into_iter().chain(spent.parts()).chain(context).chain([duration(elapsed)]);
    parts.collect::<Vec<_>>().join(" · ")
}

fn context_used(end: &StreamEnd) -> Option<u64> {
    (end.context_limit > 0 && end.context_tokens > 0)
        .then(|| (u64::from(end.context_tokens) * 100).div_ceil(end.context_limit.into()))
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f32()),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn tokens(count: u64) -> String {
    match count {
        0..1_000 => count.to_string(),
        1_000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

#[derive(Default)]
struct Spent {
    turns: u64,
    input: u64,
    cached: u64,
    output: u64,
    cost: Option<Microdollars>,
}

impl Spent {
    fn add(&mut self, end: &StreamEnd) {
        let usage = end.usage.unwrap_or_default();
        self.turns += 1;
        self.input += u64::from(usage.prompt_tokens);
        self.cached += u64::from(usage.cache_hit_tokens());
        self.output += u64::from(usage.completion_tokens);
        if let Some(cost) = end.cost_microdollars {
            *self.cost.get_or_insert_default() += Microdollars(cost);
        }
    }

    fn parts(&self) -> Vec<String> {
        if self.input + self.output == 0 {
            return Vec::new();
        }
        let cached = if self.cached > 0 {
            format!(" ({} cached)", tokens(self.cached))
        } else {
            String::new()
        };
        let counts =
            [format!("{} in{cached}", tokens(self.input)), format!("{} out", tokens(self.output))];
        counts.into_iter().chain(self.cost.map(|cost| cost.to_string())).collect()
    }
}

/// The turns since the REPL opened, by model.
#[derive(Default)]
pub struct Tally {
    models: BTreeMap<String, Spent>,
    /// The size of the conversation in hand, and the size at which it is compacted.
    context: Option<(u32, u32)>,
}

impl Tally {
    pub fn add(&mut self, end: &StreamEnd) {
        if !end.model.is_empty() {
            self.models.entry(end.model.clone()).or_default().add(end);
        }
        if context_used(end).is_some() {
            self.context = Some((end.context_tokens, end.context_limit));
        }
    }

    pub fn forget_context(&mut self) {
        self.context = None;
    }

    /// Names and their figures.
    pub fn rows(&self) -> Vec<(String, String)> {
        let models = self.models.iter().map(|(model, spent)| {
            (
                model.clone(),
                [vec![counted(spent.turns, "turn")], spent.parts()].concat().join(" · "),
            )
        });
        let context = self.context.map(|(used, limit)| {
            (
                "context".to_owned(),
                format!("{} tokens; compacted at {}", tokens(used.into()), tokens(limit.into())),
            )
        });
        models.chain(context).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire::TokenUsage;

    #[test]
    fn the_footer_leaves_out_what_is_not_known() {
        let mut end = StreamEnd { model: "m".into(), ..Default::default() };
        assert_eq!(footer(&end, Duration::from_millis(40)), "m · 40ms");
        let usage = TokenUsage {
            prompt_tokens: 1234,
            completion_tokens: 7,
            cache_hit_tokens: Some(800),
            ..Default::default()
        };
        (end.usage, end.cost_microdollars, end.context_tokens, end.context_limit) =
            (Some(usage), Some(1200), 1241, 100_000);
        assert_eq!(
            footer(&end, Duration::from_secs(75)),
            "m · 1.2k in (800 cached) · 7 out · $0.0012 · context 2% · 1m 15s"
        );
    }
}
