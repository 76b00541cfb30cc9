//! The ledger's part of the config, and the checks on it.

mod alerts;
mod dollars;
mod extensions;
mod key;
mod location;
mod names;
mod price;
mod storage;
mod team;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

pub use self::alerts::Alerts;
pub use self::dollars::check_dollars;
pub use self::extensions::{Extensions, Keeping, Level, Responses};
pub use self::key::{AGENT_MODEL, AGENT_PREFIX, ANONYMOUS, Key, PERSON_PREFIX, Rate, Reset};
pub use self::location::Location;
pub use self::names::{check_limited_names, is_slip_for, nearest_name};
pub use self::price::Pricing;
pub use self::storage::Storage;
pub use self::team::{TEAM_PREFIX, Team};
use super::{Config, Secret};

pub(super) fn check(config: &mut Config) -> Result<()> {
    let (mut names, mut secrets) = (BTreeSet::new(), BTreeSet::new());
    for (index, key) in config.keys.iter().enumerate() {
        let (name, secret) = (&key.name, key.key.expose().trim());
        key.check().with_context(|| format!("keys[{index}]"))?;
        ensure!(names.insert(name), "two keys are named `{name}`: rename one");
        if let Some(team) = key.team.as_ref().filter(|team| !config.teams.contains_key(*team)) {
            bail!("the key `{name}` joins the team `{team}`, and there is no [teams.{team}]");
        }
        if secret.is_empty() {
            config.warnings.push(format!("the key `{name}` is empty, so it is never accepted"));
        } else {
            ensure!(
                secrets.insert(secret),
                "the key `{name}` has the same secret as another: change one"
            );
        }
    }
    for (name, team) in &config.teams {
        team.check(name).with_context(|| format!("teams.{name}"))?;
        let account = format!("{TEAM_PREFIX}{name}");
        ensure!(!names.contains(&account), "the key `{account}` has a team's name: rename one");
    }
    config.alerts.check()?;
    if config.admin_token.as_ref().is_some_and(|token| token.expose().trim().is_empty()) {
        config.warnings.push("admin_token is empty, so all admin requests are refused".into());
    }
    for (model, price) in &config.pricing {
        let what = format!("each price in pricing.{model}");
        price.figures().try_for_each(|figure| check_dollars(&what, Some(figure)))?;
    }
    if let Some(budget) = &config.extensions.budget {
        ensure!(
            budget.default_budget.is_none() || budget.default_limit.is_none(),
            "extensions.budget has both default_budget (dollars) and default_limit (microdollars): keep one"
        );
        check_dollars("extensions.budget.default_budget", budget.default_budget)?;
        for (name, key) in &budget.keys {
            check_dollars(&format!("extensions.budget.keys.{name}.budget"), key.budget)?;
        }
    }
    let path = config.storage.as_ref().and_then(|storage| storage.path.as_ref());
    ensure!(
        !path.is_some_and(Secret::is_empty),
        "storage.path is empty: name a file, or the URL of PostgreSQL or Redis"
    );
    let kind = config.storage.as_ref().and_then(|storage| storage.kind);
    ensure!(
        path.is_some() || !matches!(kind, Some(storage::StorageKind::Postgres)),
        "[storage] needs a `url`, such as postgres://user:password@host/database"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::Env;
    use crate::paths::Home;

    fn read(text: &str) -> Result<Config> {
        Config::from_text(Path::new("config.toml"), text, &Env::default())
    }

    #[test]
    fn an_expiry_is_a_date_or_a_time_quoted_or_not() {
        for written in
            ["2027-01-31", "'2027-01-31'", "2027-01-31T01:00:00+01:00", "'2027-01-31T00:00:00Z'"]
        {
            let config =
                read(&format!("[[keys]]\nname = 'a'\nkey = 'k'\nexpires_at = {written}")).unwrap();
            assert_eq!(config.keys[0].expires_at.unwrap().to_string(), "2027-01-31T00:00:00Z");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, part) in [
            ("[[keys]]\nkey = 'k'", "needs a `name`"),
            ("[[keys]]\nname = 'agent:crab'", "reserved"),
            ("[[keys]]\nname = 'a'\n[[keys]]\nname = 'a'", "two keys"),
            ("[[keys]]\nname = 'a'\nkey = 'k'\n[[keys]]\nname = 'b'\nkey = 'k'", "same secret"),
            ("[[keys]]\nname = 'a'\nexpires_at = 'soon'", "expected a date"),
            ("[[keys]]\nname = 'a'\nteam = 'x'", "no [teams.x]"),
            ("[teams.x]\nbudget = -1", "teams.x"),
            ("[teams.x]\n[[keys]]\nname = 'team:x'", "a team's name"),
            ("[pricing.m]\nprompt_cost_per_million = -1", "pricing.m"),
            ("[pricing.m]\ncost_per_image = -1", "pricing.m"),
            ("[extensions.budget]\ndefault_budget = nan", "default_budget"),
            ("[extensions.budget]\ndefault_budget = 1\ndefault_limit = 1", "keep one"),
        ] {
            let error = format!("{:#}", read(text).unwrap_err());
            assert!(error.contains(part), "{error}");
        }
    }

    #[test]
    fn storage_defaults_to_sqlite_in_the_home() {
        let home = Home::new("/home/u/.crabtalk", "/home/u");
        let mut config = read("").unwrap();
        assert_eq!(Location::of(&config, &home), Location::Sqlite(home.database()));
        config.origin.standalone = true;
        assert_eq!(
            Location::of(&config, &home),
            Location::Sqlite(home.ledgers().join("config.db"))
        );
        let relative = read("[storage]\nkind = 'sqlite'\npath = 'a.db'").unwrap();
        assert_eq!(Location::of(&relative, &home), Location::Sqlite(home.root().join("a.db")));
    }
}
