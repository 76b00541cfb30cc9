//! Changes to TOML files that keep their comments, order, line endings and unknown keys.

mod comments;
mod json;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike, Value};

pub use self::json::to_json;
use super::ledger::{AGENT_PREFIX, check_limited_names};
use super::load::Manifest;
use super::parse::{parse, read_or_empty};
use super::{Config, Env, Provider, ProviderKind, Source};
use crate::paths::{self, Home};

/// Changes `config.toml`, unless the result would not load.
pub fn config<T>(
    home: &Home,
    env: &Env,
    change: impl FnOnce(&mut DocumentMut) -> Result<T>,
) -> Result<T> {
    let path = home.config();
    file(&path, change, |text| {
        let config = Config::from_text(&path, text, env)?;
        // A limit may name an agent that another file defines.
        match check_limited_names(&config) {
            Ok(()) => Ok(()),
            Err(_) => config.merged(home).map(drop),
        }
    })
}

/// Removes the budgets and rate limits of agents that are about to go, which would be an error.
pub fn remove_limits(home: &Home, env: &Env, agents: &[&str]) -> Result<()> {
    let current = read(&home.config())?;
    let names: Vec<_> = agents.iter().map(|agent| format!("{AGENT_PREFIX}{agent}")).collect();
    let tables = names
        .iter()
        .flat_map(|name| ["budget", "rate_limit"].map(|table| ["extensions", table, "keys", name]));
    let tables: Vec<_> = tables.filter(|keys| get(&current, keys).is_some()).collect();
    if tables.is_empty() {
        return Ok(());
    }
    config(home, env, |file| tables.iter().try_for_each(|keys| patch(file, keys, &Json::Null)))
}

/// Changes `local/CrabTalk.toml`, unless the result would not load.
pub fn manifest<T>(
    home: &Home,
    env: &Env,
    change: impl FnOnce(&mut DocumentMut) -> Result<T>,
) -> Result<T> {
    let path = home.manifest();
    file(&path, change, |text| parse::<Manifest>(&path, text, env)?.value.check(&Source::Local))
}

/// Changes the file that defines `[section.name]`: `config.toml` if it is there, else `local/CrabTalk.toml`.
pub fn resource<T>(
    home: &Home,
    env: &Env,
    [section, name]: [&str; 2],
    change: impl FnOnce(&mut DocumentMut) -> Result<T>,
) -> Result<T> {
    if get(&read(&home.config())?, &[section, name]).is_some() {
        config(home, env, change)
    } else {
        manifest(home, env, change)
    }
}

/// Takes a name off a list of `[disabled]`, or puts it on. Early releases kept the lists in the manifest.
pub fn set_enabled(home: &Home, env: &Env, list: &str, name: &str, enabled: bool) -> Result<()> {
    if enabled && get(&read(&home.manifest())?, &["disabled", list]).is_some() {
        manifest(home, env, |document| set_listed(document, &["disabled", list], name, false))?;
    }
    config(home, env, |document| set_listed(document, &["disabled", list], name, !enabled))
}

/// Reads, changes, checks and atomically replaces a file, while other editors of its folder wait.
pub fn file<T>(
    path: &Path,
    change: impl FnOnce(&mut DocumentMut) -> Result<T>,
    check: impl FnOnce(&str) -> Result<()>,
) -> Result<T> {
    let _lock = lock(path.parent().unwrap_or(Path::new(".")))?;
    let mut document = read(path)?;
    let before = document.to_string();
    let outcome = change(&mut document)?;
    let after = document.to_string();
    if after != before {
        check(&after).context("nothing was changed")?;
        let crlf =
            std::fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, b"\r\n").is_some());
        paths::write_atomic(path, if crlf { after.replace('\n', "\r\n") } else { after })?;
    }
    Ok(outcome)
}

/// A file as written, with `${VAR}` unexpanded. A missing one is empty.
pub fn read(path: &Path) -> Result<DocumentMut> {
    let text = read_or_empty(path)?;
    parse::<serde::de::IgnoredAny>(path, &text, &Env::default())?;
    Ok(text.parse()?)
}

fn lock(dir: &Path) -> Result<File> {
    paths::create_private_dir(dir)?;
    let path = dir.join(".edit.lock");
    let file = paths::private_options().create(true).append(true).open(&path);
    file.and_then(|file| file.lock().map(|()| file))
        .with_context(|| format!("cannot lock {}", path.display()))
}

/// `provider` or `providers`: the table that holds this provider, or else the one that the file uses.
pub fn provider_section(document: &DocumentMut, name: &str) -> &'static str {
    let plural = get(document, &["providers", name]).is_some()
        || (document.contains_key("providers") && !document.contains_key("provider"));
    if plural { "providers" } else { "provider" }
}

/// Applies a merge patch to a provider's table. One that is removed takes its pins along, since a pin
/// to it would leave a model with no provider.
pub fn patch_provider(document: &mut DocumentMut, name: &str, changes: &Json) -> Result<()> {
    if changes.is_null()
        && let Some(pins) = document.get("pins").and_then(Item::as_table_like)
    {
        let pinned = pins.iter().filter(|(_, provider)| provider.as_str() == Some(name));
        for model in pinned.map(|(model, _)| model.to_owned()).collect::<Vec<_>>() {
            patch(document, &["pins", &model], &Json::Null)?;
        }
    }
    patch(document, &[provider_section(document, name), name], changes)
}

/// The kind and URL that `provider` has without its table saying so. A preset's name implies them only
/// together, so whoever changes one writes the other: else its key could go to another vendor.
pub fn implied(provider: &Provider, is_written: impl Fn(&str) -> bool) -> Vec<(String, Json)> {
    let kind = provider.kind.filter(|kind| *kind != ProviderKind::default());
    let kind = kind.filter(|_| !is_written("kind") && !is_written("standard"));
    let url = provider.base_url.as_ref().filter(|_| !is_written("base_url"));
    let kind = kind.map(|kind| ("kind".to_owned(), json!(kind)));
    kind.into_iter().chain(url.map(|url| ("base_url".to_owned(), json!(url)))).collect()
}

/// The config that this one table would make on its own. Its messages name no file.
pub fn load_alone(keys: [&str; 2], table: &Json, env: &Env) -> Result<Config> {
    let mut document = DocumentMut::new();
    patch(&mut document, &keys, table)?;
    Config::from_text(Path::new(""), &document.to_string(), env)
}

pub fn get<'a>(document: &'a DocumentMut, keys: &[&str]) -> Option<&'a Item> {
    keys.iter().try_fold(document.as_item(), |item, key| item.get(key))
}

/// Applies a JSON merge patch at `keys`: objects merge, `null` removes, and an equal value is left as written.
pub fn patch(document: &mut DocumentMut, keys: &[&str], value: &Json) -> Result<()> {
    let Some((last, parents)) = keys.split_last() else { bail!("no key to change") };
    remove_commented(document, keys, value);
    if value.is_null() && get(document, keys).is_none() {
        return Ok(());
    }
    let before = document.to_string();
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in parents {
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let item = table.entry(key).or_insert(Item::Table(implicit));
        table = item.as_table_like_mut().with_context(|| format!("`{key}` is not a table"))?;
    }
    let removed = table.get(last).and_then(Item::as_table).filter(|_| value.is_null());
    let orphan = removed.and_then(comments::detached);
    patch_entry(table, last, value, true)?;
    match orphan {
        Some((comment, position)) => comments::put_back(document, &comment, position),
        None => comments::append_below(document, &before),
    }
    Ok(())
}

/// Does the part of a patch that removes a value below a comment.
fn remove_commented(document: &mut DocumentMut, keys: &[&str], value: &Json) {
    if value.is_null() {
        comments::remove_below(document, keys);
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        remove_commented(document, &[keys, &[key.as_str()]].concat(), value);
    }
}

/// Adds a string to the list at `keys`, or takes it out.
pub fn set_listed(
    document: &mut DocumentMut,
    keys: &[&str],
    entry: &str,
    listed: bool,
) -> Result<()> {
    if get(document, keys).is_none() {
        return if listed { patch(document, keys, &Json::from([entry])) } else { Ok(()) };
    }
    let item = keys.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key));
    let list = item
        .and_then(Item::as_array_mut)
        .with_context(|| format!("`{}` is not a list", keys.join(".")))?;
    let is_entry = |value: &Value| value.as_str() == Some(entry);
    if listed != list.iter().any(is_entry) {
        let others = list.iter().filter(|value| !is_entry(value)).cloned();
        let values = others.chain(listed.then(|| entry.into())).collect();
        comments::relist(list, values);
    }
    Ok(())
}

fn patch_entry(table: &mut dyn TableLike, key: &str, value: &Json, own_header: bool) -> Result<()> {
    match value {
        Json::Null => drop(table.remove(key)),
        Json::Object(entries) => {
            if !table.get(key).is_some_and(Item::is_table_like) {
                let empty = if own_header {
                    Item::Table(Table::new())
                } else {
                    toml_edit::value(InlineTable::new())
                };
                table.insert(key, empty);
            }
            let inner =
                table.get_mut(key).and_then(Item::as_table_like_mut).context("not a table")?;
            for (key, value) in entries {
                patch_entry(inner, key, value, false)?;
            }
        }
        _ => match (table.get_mut(key).and_then(Item::as_value_mut), to_toml(value)?) {
            (Some(old), _) if to_json(old) == *value => {}
            (Some(Value::Array(old)), Value::Array(new)) => {
                comments::relist(old, new.into_iter().collect())
            }
            (Some(old), mut new) => {
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            (None, new) => drop(table.insert(key, Item::Value(new))),
        },
    }
    Ok(())
}

fn to_toml(json: &Json) -> Result<Value> {
    Ok(match json {
        Json::Null => bail!("TOML has no null"),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().context("the number is too large")?.into(),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => Value::Array(items.iter().map(to_toml).collect::<Result<_>>()?),
        Json::Object(entries) => Value::InlineTable(
            entries.iter().map(|(k, v)| Ok((k.as_str(), to_toml(v)?))).collect::<Result<_>>()?,
        ),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(before: &str, keys: &[&str], value: Json, after: &str) {
        let mut document: DocumentMut = before.parse().unwrap();
        patch(&mut document, keys, &value).unwrap();
        assert_eq!(document.to_string(), after);
    }

    #[test]
    fn a_patch_touches_only_what_changes() {
        check(
            "# top\n[p.a]\nurl = 'x' # why\nodd = 1\nweight = 1 # low\ngone = 2\n",
            &["p", "a"],
            json!({"url": "x", "weight": 3, "gone": null, "env": {"A": "b"}}),
            "# top\n[p.a]\nurl = 'x' # why\nodd = 1\nweight = 3 # low\nenv = { A = \"b\" }\n",
        );
    }

    #[test]
    fn removing_a_table_takes_its_own_comment_and_leaves_the_files() {
        check("# file\n\n# about a\n[a]\n\n[b]\n", &["a"], Json::Null, "# file\n\n[b]\n");
        check("# file\n\n[a]\n", &["a"], Json::Null, "# file\n");
    }

    #[test]
    fn a_list_keeps_its_lines_and_each_item_its_comment() {
        let before = "l = [ # all\n  'a', # cheap\n  # 'x',\n  'b', # good\n] # end\n";
        for (items, after) in [
            ("a b c", "l = [ # all\n  'a', # cheap\n  # 'x',\n  'b', # good\n  \"c\",\n] # end\n"),
            ("b", "l = [ # all\n  # 'x',\n  'b', # good\n] # end\n"),
            ("a", "l = [ # all\n  'a', # cheap\n  # 'x',\n] # end\n"),
        ] {
            check(before, &["l"], items.split(' ').collect(), after);
        }
        check("l = ['a', 'b'] # end\n", &["l"], json!(["b", "c"]), "l = ['b', \"c\"] # end\n");

        let mut document: DocumentMut = "l = [\n  'a' # mine\n]\n".parse().unwrap();
        set_listed(&mut document, &["l"], "b", true).unwrap();
        assert_eq!(document.to_string(), "l = [\n  'a', # mine\n  \"b\"\n]\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_list_reads_back_as_set_however_it_was_laid_out(
            items in "(( |\n|#c\n){0,2}[1-4]( |\n|#c\n)?,){0,4}( |\n|#c\n){0,2}([1-4]( |#c\n)?)?",
            wanted in prop::collection::vec(1..6_i64, 0..4),
        ) {
            let mut document: DocumentMut = format!("l = [{items}]\n").parse().unwrap();
            patch(&mut document, &["l"], &json!(wanted)).unwrap();
            let again: DocumentMut = document.to_string().parse().unwrap();
            prop_assert_eq!(to_json(again["l"].as_value().unwrap()), json!(wanted));
        }
    }

    #[test]
    fn a_new_table_goes_below_the_comments_that_end_the_file() {
        check("# Mine\n", &["b", "x"], json!(1), "# Mine\n\n[b]\nx = 1\n");
        check("[a]\n# y = 2\n", &["b", "x"], json!(1), "[a]\n# y = 2\n\n[b]\nx = 1\n");
        check("[a]\n# y = 2\n", &["a", "x"], json!(1), "[a]\nx = 1\n# y = 2\n");
    }

    #[test]
    fn missing_tables_are_made_without_empty_headers() {
        check("", &["system", "crab", "model"], json!("m"), "[system.crab]\nmodel = \"m\"\n");
        check("", &["system", "crab"], Json::Null, "");
    }

    #[test]
    fn a_change_that_would_not_load_is_not_saved() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(dir.path(), dir.path());
        std::fs::write(home.config(), "# mine\r\n").unwrap();
        let set = |value: Json| config(&home, &Env::default(), |d| patch(d, &["openapi"], &value));
        assert!(set(json!("no")).is_err());
        assert_eq!(std::fs::read_to_string(home.config()).unwrap(), "# mine\r\n");
        set(json!(false)).unwrap();
        assert!(std::fs::read_to_string(home.config()).unwrap().contains("openapi = false\r\n"));
    }
}
