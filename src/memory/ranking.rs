//! Orders entries by their words and their meaning together.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::path::Path;

use super::catalog::Catalog;
use super::meaning::Meaning;

/// Models begin most memories with it.
const FILLER: &str = "user";
/// How many matches by words are weighed against meaning.
const SHORTLIST: usize = 64;
/// What a full match of words is worth, where the same meaning is worth 1.
const WORDS_WEIGHT: f32 = 0.6;

/// How good a match has to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Bar {
    /// The model has asked, and can judge what it gets.
    Asked,
    /// It goes into the prompt unasked.
    Unasked,
}

impl Bar {
    /// The closeness at which an entry matches without sharing a word.
    fn closeness(self) -> f32 {
        if self == Self::Asked { 0.1 } else { 0.22 }
    }
}

/// At least the `limit` best files, the best first.
pub fn rank<'c>(
    catalog: &'c Catalog,
    query: &str,
    meaning: Option<&Meaning>,
    bar: Bar,
    limit: usize,
) -> Vec<&'c Path> {
    let by_words = catalog.index.matches(query, FILLER, limit.max(SHORTLIST));
    let by_words = by_words.filter(|found| bar == Bar::Asked || !found.is_weak);
    let Some(meaning) = meaning else {
        return by_words.map(|found| &**found.value).take(limit).collect();
    };
    let closeness = |digest| catalog.vectors.get(digest).map(|pieces| meaning.closeness(pieces));
    let near = catalog.files.iter().filter_map(|(file, it)| Some((&**file, closeness(it.digest)?)));
    let mut near: Vec<(&Path, f32)> = near.filter(|(_, it)| *it >= bar.closeness()).collect();
    if near.len() > limit {
        near.select_nth_unstable_by(limit, best_first);
        near.truncate(limit);
    }
    let mut scores: HashMap<_, _> = near.into_iter().collect();
    for found in by_words {
        let known = catalog.files.get(found.value).and_then(|it| closeness(it.digest));
        scores
            .insert(found.value, known.unwrap_or(bar.closeness()) + WORDS_WEIGHT * found.strength);
    }
    let mut ranked = Vec::from_iter(scores);
    ranked.sort_unstable_by(best_first);
    ranked.into_iter().map(|(file, _)| file).collect()
}

fn best_first(a: &(&Path, f32), b: &(&Path, f32)) -> Ordering {
    b.1.total_cmp(&a.1).then_with(|| a.0.cmp(b.0))
}
