//! The end user and the tags that a client files a call under.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use smol_str::SmolStr;

use crate::chat::Fault;
use crate::store::{Day, Labels, Millis};

static TAG_HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("x-crabtalk-tags"), HeaderName::from_static("x-litellm-tags")];
const MAX_TAGS: usize = 10;
const MAX_LABEL_CHARS: usize = 128;
/// Each pair of user and tags is a row of usage, and clients choose them. These hold for a day.
const MAX_PAIRS_PER_KEY: usize = 50_000;
const MAX_PAIRS: usize = 500_000;
const OTHER: &str = "(other)";

pub fn user(name: &str) -> Option<SmolStr> {
    let name: String = name.chars().filter(|c| !c.is_control()).take(MAX_LABEL_CHARS).collect();
    (!name.is_empty()).then(|| name.into())
}

pub fn tags(headers: &HeaderMap) -> Result<Option<SmolStr>, Fault> {
    let Some(list) = TAG_HEADERS.iter().find_map(|name| headers.get(name)) else {
        return Ok(None);
    };
    let list = String::from_utf8_lossy(list.as_bytes());
    let all = list.split(',').map(str::trim).filter(|tag| !tag.is_empty());
    let mut tags: Vec<_> = all.take(MAX_TAGS + 1).collect();
    if tags.len() > MAX_TAGS || tags.iter().any(|tag| tag.chars().count() > MAX_LABEL_CHARS) {
        let message =
            format!("a request has at most {MAX_TAGS} tags of {MAX_LABEL_CHARS} characters");
        return Err(Fault::invalid(message));
    }
    tags.sort_unstable();
    tags.dedup();
    Ok((!tags.is_empty()).then(|| tags.join(",").into()))
}

/// Bounds how many rows of usage clients can make.
#[derive(Default)]
pub(super) struct LabelQuota {
    hasher: RandomState,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    day: Day,
    pairs: HashMap<SmolStr, HashSet<u64>>,
    total: usize,
}

impl LabelQuota {
    /// `labels`, or past the quota the same with `(other)` for its user and its tags.
    pub fn fit(&self, key: &SmolStr, labels: Labels) -> Labels {
        if labels.user.is_none() && labels.tags.is_none() {
            return labels;
        }
        let (pair, day) = (self.hasher.hash_one(&labels), Millis::now().day());
        let mut seen = self.seen.lock();
        if seen.day != day {
            *seen = Seen { day, ..Seen::default() };
        }
        let Seen { pairs, total, .. } = &mut *seen;
        let own = pairs.entry(key.clone()).or_default();
        if own.len() < MAX_PAIRS_PER_KEY && *total < MAX_PAIRS {
            *total += usize::from(own.insert(pair));
        }
        if own.contains(&pair) {
            return labels;
        }
        let [user, tags] = [labels.user, labels.tags].map(|label| label.map(|_| OTHER.into()));
        Labels { team: labels.team, user, tags }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_past_its_quota_keeps_the_users_that_it_has_and_takes_nothing_from_other_keys() {
        let quota = LabelQuota::default();
        let fit = |key: &str, name: usize| {
            let labels = Labels { user: user(&name.to_string()), ..Labels::default() };
            quota.fit(&key.into(), labels).user.unwrap().to_string()
        };
        (1..=MAX_PAIRS_PER_KEY).for_each(|name| drop(fit("a", name)));
        assert_eq!([fit("a", 0), fit("a", 1), fit("b", 0)], [OTHER, "1", "0"]);
    }
}
