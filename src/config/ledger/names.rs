//! Checks that each budget and rate limit is filed under a name that can make a call.

use anyhow::{Result, bail};

use super::key::{AGENT_PREFIX, ANONYMOUS, PERSON_PREFIX};
use super::team::TEAM_PREFIX;
use crate::config::Config;

/// For a config whose agents are all merged in. A name that is no configured key's may be that of
/// a key from the admin API, so only the ledger can doubt it.
pub fn check_limited_names(config: &Config) -> Result<()> {
    let agents = config.agents.keys().map(|agent| format!("{AGENT_PREFIX}{agent}"));
    let keys = config.keys.iter().map(|key| key.name.clone());
    let known: Vec<_> = agents.chain(keys).chain([ANONYMOUS.to_owned()]).collect();
    for (table, name) in config.extensions.limited_names() {
        let why = if known.iter().any(|known| known == name) {
            continue;
        } else if name.contains('*') {
            "a name takes no wildcard"
        } else if name.to_ascii_lowercase().starts_with(AGENT_PREFIX) {
            "there is no such agent"
        } else if name.starts_with(TEAM_PREFIX) {
            "a team's limits go under [teams]"
        } else if name.starts_with(PERSON_PREFIX) {
            "a person's budget goes under [people]"
        } else {
            continue;
        };
        bail!(
            "{}: [extensions.{table}.keys.{name:?}] limits nothing: {why}. Correct or remove it; \
             the nearest name is {:?}",
            config.origin.file.display(),
            nearest_name(name, known.iter().map(String::as_str))
        );
    }
    Ok(())
}

pub fn nearest_name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let likeness = |known: &str| strsim::jaro_winkler(&bare(name), &bare(known));
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(ANONYMOUS)
}

/// Names that differ in a digit or by their last letter, as `app1` or `app-b` do, are a series.
pub fn is_slip_for(name: &str, known: &str) -> bool {
    let (name, known) = (bare(name), bare(known));
    let digits = |name: &str| name.chars().filter(char::is_ascii_digit).collect::<String>();
    let is_series = digits(&name) != digits(&known)
        || name.chars().rev().skip(1).eq(known.chars().rev().skip(1));
    name == known || (strsim::damerau_levenshtein(&name, &known) == 1 && !is_series)
}

fn bare(name: &str) -> String {
    name.to_lowercase().replacen(AGENT_PREFIX, "", 1)
}
