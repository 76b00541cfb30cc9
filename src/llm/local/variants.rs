//! Tells from their paths which of a repository's GGUF files make up one model.

use std::collections::BTreeMap;

/// Without a choice of the user's, the first of these that the repository has.
const PREFERRED: [&str; 8] =
    ["Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0", "F16"];
const PROJECTOR: &str = "mmproj";
/// GGUF files that accompany a model: vision projectors, calibration data and draft heads. The list
/// is llama.cpp's.
const COMPANIONS: [&str; 6] = [PROJECTOR, "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];

pub struct Variant<'a> {
    /// The path without its extension and the number of its part.
    pub stem: &'a str,
    /// How many parts it says that it has.
    pub count: usize,
    /// In order.
    pub parts: Vec<&'a str>,
}

impl Variant<'_> {
    /// What tells it from the others in its repository, such as `Q4_K_M`.
    pub fn label(&self) -> &str {
        self.stem.rsplit(['-', '.', '/']).next().unwrap_or(self.stem)
    }

    pub fn is_whole(&self) -> bool {
        self.parts.len() == self.count
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn group<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<Variant<'a>> {
    let mut models: BTreeMap<(&str, usize), Vec<&str>> = BTreeMap::new();
    for path in paths.filter(|path| !COMPANIONS.iter().any(|it| file_name(path).contains(it))) {
        let Some(stem) = path.strip_suffix(".gguf") else { continue };
        let split = stem
            .rsplit_once("-of-")
            .and_then(|(rest, count)| Some((rest.rsplit_once('-')?.0, count.parse().ok()?)));
        models.entry(split.unwrap_or((stem, 1))).or_default().push(path);
    }
    models.values_mut().for_each(|parts| parts.sort_unstable());
    models.into_iter().map(|((stem, count), parts)| Variant { stem, count, parts }).collect()
}

pub fn choose<'v, 'a>(all: &'v [Variant<'a>], quant: Option<&str>) -> Option<&'v Variant<'a>> {
    let find = |quant: &str| {
        let quant = quant.trim_end_matches(".gguf").to_ascii_lowercase();
        let matches = |variant: &&Variant| {
            let rest = variant.stem.to_ascii_lowercase().strip_suffix(&quant).map(str::to_owned);
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(['-', '.', '/', '_']))
        };
        all.iter().filter(matches).min_by_key(|variant| (variant.stem.len(), variant.count))
    };
    match (quant.filter(|quant| *quant != "latest"), all) {
        (Some(quant), _) => find(quant),
        (None, [only]) => Some(only),
        (None, _) => PREFERRED.into_iter().find_map(find),
    }
}

/// The vision projector: Q8_0 is as good as F16 in half the room, and BF16 is slow on most CPUs.
pub fn projector<'a>(paths: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let projectors = paths.filter(|it| it.ends_with(".gguf") && file_name(it).contains(PROJECTOR));
    projectors.min_by_key(|path| {
        let path = path.to_ascii_uppercase();
        (!path.contains("Q8_0"), path.contains("BF16"), !path.contains("F16"))
    })
}
