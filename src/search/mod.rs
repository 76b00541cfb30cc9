//! A BM25 index that is updated one document at a time and whose query cost has a ceiling.

mod terms;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use bm25::{Embedder, EmbedderBuilder, Embedding, Scorer, TokenEmbedding};

pub use terms::terms;

/// The length at which a document is neither favoured nor penalised. It is fixed, so that adding a
/// document never changes the weights of another.
const TYPICAL_TERMS: f32 = 64.0;
/// A query keeps this many of its terms, the rarest.
const QUERY_TERMS: usize = 32;
/// How many postings one query may read.
const POSTING_BUDGET: usize = 4096;
/// How many of the documents found in those postings get an exact score.
const SHORTLIST: usize = 64;

/// Names a document in the index that gave it out. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentId(u32);

/// Ordered by falling weight. The bits of a positive float sort as the float does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Posting {
    weight_bits: Reverse<u32>,
    document: DocumentId,
}

#[derive(Default)]
struct Tokenizer;

impl bm25::Tokenizer for Tokenizer {
    fn tokenize(&self, text: &str) -> Vec<String> {
        terms(text)
    }
}

/// Finds values of `T` by the text that each was inserted with.
pub struct Index<T> {
    embedder: Embedder<u64, Tokenizer>,
    scorer: Scorer<DocumentId, u64>,
    /// `Scorer::matches` scores every document that shares a term with the query, which for a
    /// common word is all of them. These lists let a query stop after a term's best documents.
    postings: HashMap<u64, BTreeSet<Posting>>,
    values: HashMap<DocumentId, T>,
    next: u32,
    /// Removed documents that are still in `postings`.
    stale: usize,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self {
            embedder: EmbedderBuilder::with_avgdl(TYPICAL_TERMS).build(),
            scorer: Scorer::new(),
            postings: HashMap::new(),
            values: HashMap::new(),
            next: 0,
            stale: 0,
        }
    }
}

impl<T> Index<T> {
    pub fn insert(&mut self, value: T, text: &str) -> DocumentId {
        let document = DocumentId(self.next);
        self.next += 1;
        let weights = self.weigh(text);
        for term in &weights {
            let posting = Posting { weight_bits: Reverse(term.value.to_bits()), document };
            self.postings.entry(term.index).or_default().insert(posting);
        }
        self.scorer.upsert(&document, Embedding(weights));
        self.values.insert(document, value);
        document
    }

    pub fn remove(&mut self, document: DocumentId) {
        self.scorer.remove(&document);
        self.values.remove(&document);
        self.stale += 1;
        if self.stale > self.values.len() / 8 {
            self.stale = 0;
            self.postings.retain(|_, postings| {
                postings.retain(|posting| self.values.contains_key(&posting.document));
                !postings.is_empty()
            });
        }
    }

    /// The best matches, best first. Of two equal ones, the first inserted comes first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<&T> {
        let mut query = self.weigh(query);
        query.retain(|term| self.postings.contains_key(&term.index));
        query.sort_by_cached_key(|term| self.postings.get(&term.index).map(BTreeSet::len));
        query.truncate(QUERY_TERMS);

        let shortlist = best(self.estimate(&query), limit.max(SHORTLIST));
        let query = Embedding(query);
        let scored =
            shortlist.into_iter().filter_map(|id| Some((id, self.scorer.score(&id, &query)?)));
        best(scored, limit).iter().filter_map(|id| self.values.get(id)).collect()
    }

    /// Partial scores from the head of each term's postings. Rare terms come first and leave what
    /// they do not spend to the common ones.
    fn estimate(&self, query: &[TokenEmbedding<u64>]) -> HashMap<DocumentId, f32> {
        let mut scores = HashMap::new();
        let mut budget = POSTING_BUDGET;
        for (done, term) in query.iter().enumerate() {
            let Some(postings) = self.postings.get(&term.index) else { continue };
            let share = postings.len().min(budget / (query.len() - done));
            budget -= share;
            let rarity = (1.0 + self.values.len() as f32 / postings.len() as f32).ln();
            let live = postings
                .iter()
                .filter(|p| self.stale == 0 || self.values.contains_key(&p.document));
            for posting in live.take(share) {
                *scores.entry(posting.document).or_default() +=
                    rarity * f32::from_bits(posting.weight_bits.0);
            }
        }
        scores
    }

    /// The BM25 weight of each distinct term.
    fn weigh(&self, text: &str) -> Vec<TokenEmbedding<u64>> {
        let Embedding(mut weights) = self.embedder.embed(text);
        let mut seen = HashSet::with_capacity(weights.len());
        weights.retain(|term| seen.insert(term.index));
        weights.shrink_to_fit();
        weights
    }
}

impl<T, S: AsRef<str>> FromIterator<(T, S)> for Index<T> {
    fn from_iter<I: IntoIterator<Item = (T, S)>>(documents: I) -> Self {
        let mut index = Self::default();
        for (value, text) in documents {
            index.insert(value, text.as_ref());
        }
        index
    }
}

fn best(scores: impl IntoIterator<Item = (DocumentId, f32)>, limit: usize) -> Vec<DocumentId> {
    let mut ranked: Vec<_> =
        scores.into_iter().map(|(id, score)| (Reverse(score.to_bits()), id)).collect();
    if ranked.len() > limit {
        ranked.select_nth_unstable(limit);
        ranked.truncate(limit);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, id)| id).collect()
}

/// The start of `text` in at most `bytes` bytes, with an ellipsis after it if there is more.
pub fn excerpt(text: &str, bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(bytes)) {
        (whole, "") => whole.to_owned(),
        (start, _) => format!("{}…", start.trim_end()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_word_outranks_common_ones() {
        let texts = ["team meeting notes", "team lunch notes", "the kiln is hot", "team notes"];
        let index: Index<_> = texts.into_iter().map(|text| (text, text)).collect();
        assert_eq!(index.search("team kilns", 2), [&"the kiln is hot", &"team notes"]);
        assert!(index.search("glaciers", 5).is_empty());
    }

    #[test]
    fn a_removed_document_is_not_found_and_leaves_nothing_behind() {
        let mut index = Index::default();
        let ids: Vec<_> = (0..40).map(|n| index.insert(n, &format!("note topic{n}"))).collect();
        index.remove(ids[3]);
        assert!(index.search("topic3", 5).is_empty());
        assert_eq!(index.search("note", 100).len(), 39);
        ids.into_iter().for_each(|id| index.remove(id));
        assert!(index.postings.is_empty());
    }

    #[test]
    fn common_words_cost_no_more_than_the_budget_and_hide_no_match() {
        let text = |n| format!("project note red{} blue{}", n % 100, n / 100);
        let index: Index<_> = (0..10_000).map(|n| (n, text(n))).collect();
        assert!(index.estimate(&index.weigh("project note")).len() <= POSTING_BUDGET);
        assert_eq!(index.search("project note red76 blue98", 1), [&9876]);
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!(excerpt("乌龙茶", 7), "乌龙…");
        assert_eq!(excerpt("乌龙茶", 9), "乌龙茶");
    }
}
