//! Puts the secrets back into a base URL that was edited as a listing showed it, masked.

use serde_json::Value;

use crate::config::{Provider, Secret};
use crate::gateway::error::{Error, Result};
use crate::gateway::request::Object;

/// `written` is the saved URL as its file spells it, so that a `${VAR}` in it stays one.
pub fn restore(patch: &mut Object, saved: &Provider, written: Option<&str>) -> Result<()> {
    let Some(Value::String(typed)) = patch.get_mut("base_url") else { return Ok(()) };
    if Secret::is_mask(typed) && saved.masked().base_url.as_ref() != Some(typed) {
        let message = "the masked part of base_url cannot be kept: type the whole address";
        let restored = written.and_then(|written| merge(typed, written));
        *typed = restored.ok_or_else(|| Error::invalid(message))?;
    }
    Ok(())
}

/// Split as text, because a parser would escape the braces of a variable.
struct Parts<'a> {
    scheme: &'a str,
    login: Option<&'a str>,
    host: &'a str,
    path: &'a str,
    query: Option<&'a str>,
}

fn split(url: &str) -> Option<Parts<'_>> {
    let (scheme, rest) = url.split_once("://")?;
    let (rest, query) = rest.split_once('?').map_or((rest, None), |(a, b)| (a, Some(b)));
    let (authority, path) = rest.split_at_checked(rest.find('/').unwrap_or(rest.len()))?;
    let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
    Some(Parts { scheme, login, host, path, query })
}

/// A secret never follows to another host.
fn merge(typed: &str, written: &str) -> Option<String> {
    let (new, old) = (split(typed)?, split(written)?);
    if new.scheme != old.scheme || !new.host.eq_ignore_ascii_case(old.host) {
        return None;
    }
    let mut url = format!("{}://", new.scheme);
    match new.login {
        Some(login) if !Secret::is_mask(login) => url += &format!("{login}@"),
        Some(login) => match login.split_once(':') {
            Some((user, _)) => url += &format!("{user}:{}@", old.login?.split_once(':')?.1),
            None => url += &format!("{}@", old.login?),
        },
        None => {}
    }
    url.extend([new.host, new.path]);
    for (index, pair) in new.query.into_iter().flat_map(|query| query.split('&')).enumerate() {
        let name = pair.split('=').next();
        let saved = || old.query?.split('&').find(|pair| pair.split('=').next() == name);
        url.push(if index == 0 { '?' } else { '&' });
        url += if Secret::is_mask(pair) { saved()? } else { pair };
    }
    Some(url).filter(|url| !Secret::is_mask(url))
}
