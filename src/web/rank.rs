//! Merges the engines' lists, and ranks by position and agreement.

use std::collections::HashSet;

use serde::Serialize;
use url::Url;

use super::Engine;
use super::engines::Found;

/// What each further engine that lists a page adds to its score.
const CONSENSUS_BONUS: f64 = 0.5;

#[derive(Clone, Debug, Serialize)]
pub struct Hit {
    pub title: String,
    pub url: String,
    pub description: String,
    pub engines: Vec<Engine>,
    pub score: f64,
}

/// Best first. Equal scores keep the order of `lists`.
pub(super) fn merge(lists: Vec<(Engine, Vec<Found>)>) -> Vec<Hit> {
    let mut merged: Vec<(String, Hit)> = Vec::new();
    for (engine, list) in lists {
        let mut seen = HashSet::new();
        let keyed = list.into_iter().map(|found| (identity(&found.url), found));
        for (position, (key, found)) in
            keyed.filter(|(key, _)| seen.insert(key.clone())).enumerate()
        {
            let Found { title, url, description } = found;
            let score = 1.0 / (position + 1) as f64;
            let Some((_, hit)) = merged.iter_mut().find(|(own, _)| *own == key) else {
                let url = without_tracking(&url).into();
                merged.push((key, Hit { title, url, description, engines: vec![engine], score }));
                continue;
            };
            hit.engines.push(engine);
            hit.score = hit.score.max(score);
            if description.chars().count() > hit.description.chars().count() {
                hit.description = description;
            }
        }
    }
    let mut hits: Vec<_> = merged.into_iter().map(|(_, hit)| hit).collect();
    hits.iter_mut().for_each(|hit| hit.score += CONSENSUS_BONUS * (hit.engines.len() - 1) as f64);
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits
}

fn without_tracking(url: &Url) -> Url {
    let tracks =
        |pair: &str| ["utm_", "fbclid=", "gclid="].iter().any(|name| pair.starts_with(name));
    let pairs = url.query().unwrap_or_default().split('&');
    let query = pairs.filter(|pair| !tracks(pair)).collect::<Vec<_>>().join("&");
    let mut url = url.clone();
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    url
}

/// The same for two spellings of one page's address.
fn identity(url: &Url) -> String {
    let url = without_tracking(url);
    let host = url.authority().strip_prefix("www.").unwrap_or(url.authority());
    format!("{host}{}?{}", url.path().trim_end_matches('/'), url.query().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(url: &str, description: &str) -> Found {
        Found { title: "t".into(), url: url.parse().unwrap(), description: description.into() }
    }

    #[test]
    fn spellings_of_one_page_merge_and_agreement_outranks_position() {
        let hits = merge(vec![
            (
                Engine::Bing,
                vec![
                    found("https://a.example/?id=1", ""),
                    found("https://www.b.example/x/?utm_id=1", "short"),
                ],
            ),
            (
                Engine::Brave,
                vec![
                    found("https://a.example/?id=2", ""),
                    found("http://b.example/x?gclid=2#top", "the longest"),
                ],
            ),
            (
                Engine::Mojeek,
                vec![
                    found("https://b.example/x", "mid"),
                    found("https://b.example/x/", "a repeat does not count"),
                ],
            ),
        ]);
        let scores: Vec<_> = hits.iter().map(|hit| (hit.url.as_str(), hit.score)).collect();
        assert_eq!(
            scores,
            [
                ("https://www.b.example/x/", 2.0),
                ("https://a.example/?id=1", 1.0),
                ("https://a.example/?id=2", 1.0)
            ]
        );
        assert_eq!((hits[0].description.as_str(), hits[0].engines.len()), ("the longest", 3));
    }
}
