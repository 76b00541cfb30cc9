//! Usage as the stores keep it, and the sums that a report makes of it.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Day;
use crate::chat::{Microdollars, Usage};

/// How many figures the counts are stored as.
pub(super) const COLUMNS: usize = 9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "[u64; COLUMNS]")]
pub struct Counts {
    pub requests: u64,
    /// How many of the requests have tokens that were estimated, not reported by the provider.
    pub estimated: u64,
    pub usage: Usage,
    pub cost: Microdollars,
    /// How much more the prompts would have cost without what was read from the provider's cache.
    pub saved: Microdollars,
}

/// The stored order of the counts.
impl From<Counts> for [u64; COLUMNS] {
    fn from(Counts { requests, estimated, usage, cost, saved }: Counts) -> Self {
        let Usage { input, cache_read, cache_write, output, reasoning } = usage;
        [requests, estimated, input, cache_read, cache_write, output, reasoning, cost.0, saved.0]
    }
}

impl From<[u64; COLUMNS]> for Counts {
    fn from(figures: [u64; COLUMNS]) -> Self {
        let [requests, estimated, input, cache_read, cache_write, output, reasoning, cost, saved] =
            figures;
        let usage = Usage { input, cache_read, cache_write, output, reasoning };
        Self { requests, estimated, usage, cost: Microdollars(cost), saved: Microdollars(saved) }
    }
}

/// A record of an earlier release has fewer figures.
impl From<Vec<u64>> for Counts {
    fn from(figures: Vec<u64>) -> Self {
        Self::from(std::array::from_fn::<_, COLUMNS, _>(|at| figures.get(at).copied().unwrap_or(0)))
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.estimated = self.estimated.saturating_add(other.estimated);
        self.usage += other.usage;
        self.cost += other.cost;
        self.saved += other.saved;
    }
}

/// A figure as SQL keeps it.
pub(super) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub(super) fn unsigned(number: i64) -> u64 {
    u64::try_from(number).unwrap_or(0)
}

/// What a call is reported under, beside its key and its model.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Labels {
    pub team: Option<SmolStr>,
    /// The client's name for its end user.
    pub user: Option<SmolStr>,
    /// Sorted, and joined by commas.
    pub tags: Option<SmolStr>,
}

impl Labels {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().flat_map(|tags| tags.split(','))
    }

    /// The stored form, in which an absent label is empty.
    pub(super) fn columns(&self) -> [&str; 3] {
        [&self.team, &self.user, &self.tags].map(|label| label.as_deref().unwrap_or_default())
    }

    pub(super) fn from_columns(columns: [&str; 3]) -> Self {
        let [team, user, tags] = columns.map(|text| (!text.is_empty()).then(|| text.into()));
        Self { team, user, tags }
    }
}

/// Names one stored row of usage.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    pub key: SmolStr,
    pub day: Day,
    pub model: SmolStr,
    pub labels: Labels,
}

/// Which usage a report covers, and how it is summed.
#[derive(Clone, Debug, Default)]
pub struct UsageFilter {
    pub key: Option<String>,
    pub model: Option<String>,
    pub team: Option<String>,
    pub user: Option<String>,
    pub tag: Option<String>,
    pub since: Day,
    pub until: Option<Day>,
    pub by: Grouping,
    pub max_groups: Option<usize>,
}

/// What a report keeps apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grouping {
    pub day: bool,
    pub team: bool,
    pub key: bool,
    pub user: bool,
    /// A call with several tags counts under each.
    pub tag: bool,
    pub model: bool,
}

impl FromStr for Grouping {
    type Err = String;

    /// Reads a list such as `team,model`.
    fn from_str(list: &str) -> Result<Self, String> {
        let mut by = Self::default();
        for part in list.split(',').map(str::trim) {
            *match part {
                "day" => &mut by.day,
                "team" => &mut by.team,
                "key" => &mut by.key,
                "user" => &mut by.user,
                "tag" => &mut by.tag,
                "model" => &mut by.model,
                _ => {
                    return Err(format!("{part:?} is none of day, team, key, user, tag and model"));
                }
            } = true;
        }
        Ok(by)
    }
}

/// One line of a report. A part is `None` if it is not kept apart, or if the calls have no such label.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub day: Option<Day>,
    pub team: Option<SmolStr>,
    pub key: Option<SmolStr>,
    pub user: Option<SmolStr>,
    pub tag: Option<SmolStr>,
    pub model: Option<SmolStr>,
}

pub type Sums = BTreeMap<Group, Counts>;

#[derive(Debug, thiserror::Error)]
#[error("the report has more than {0} lines: ask for fewer days or one key, or group by less")]
pub struct TooManyGroups(usize);

impl UsageFilter {
    /// Adds a row to its group's sum, if the filter lets it through.
    pub(super) fn add(
        &self,
        sums: &mut Sums,
        row: &UsageKey,
        counts: Counts,
    ) -> Result<(), TooManyGroups> {
        if !self.matches(row) {
            return Ok(());
        }
        let (by, labels) = (self.by, &row.labels);
        let group = Group {
            day: by.day.then_some(row.day),
            team: labels.team.clone().filter(|_| by.team),
            key: by.key.then(|| row.key.clone()),
            user: labels.user.clone().filter(|_| by.user),
            tag: None,
            model: by.model.then(|| row.model.clone()),
        };
        if by.tag && labels.tags.is_some() {
            for tag in labels.tags().filter(|tag| is(&self.tag, Some(tag))) {
                *sums.entry(Group { tag: Some(tag.into()), ..group.clone() }).or_default() +=
                    counts;
            }
        } else {
            *sums.entry(group).or_default() += counts;
        }
        self.max_groups.filter(|most| sums.len() > *most).map(TooManyGroups).map_or(Ok(()), Err)
    }

    fn matches(&self, UsageKey { key, day, model, labels }: &UsageKey) -> bool {
        *day >= self.since
            && self.until.is_none_or(|until| *day <= until)
            && is(&self.key, Some(key))
            && is(&self.model, Some(model))
            && is(&self.team, labels.team.as_deref())
            && is(&self.user, labels.user.as_deref())
            && self.tag.as_deref().is_none_or(|wanted| labels.tags().any(|tag| tag == wanted))
    }
}

fn is(wanted: &Option<String>, name: Option<&str>) -> bool {
    wanted.is_none() || wanted.as_deref() == name
}
