//! A BM25 index that is updated in place and whose query cost has a ceiling.

mod terms;

use std::cmp::Reverse;

use bm25::{Embedder, EmbedderBuilder, Embedding, TokenEmbedding};
use rustc_hash::{FxHashMap, FxHashSet};

use terms::Tokenizer;

/// The length at which a document is neither favoured nor penalised. It is fixed, so that adding a
/// document never changes the weights of another.
const TYPICAL_TERMS: f32 = 64.0;
/// A query keeps this many of its terms, the rarest.
const QUERY_TERMS: usize = 32;
/// How many postings one query may read.
const POSTING_BUDGET: usize = 4096;
/// How many of the documents found in those postings get an exact score.
const SHORTLIST: usize = 64;
/// A term in this many documents, and in most of them, says nothing about any one.
const COMMON_FROM: usize = 4;
const TELLING_TERMS: usize = 6;

/// Names a document in the index that gave it out. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentId(u32);

/// Ordered by falling weight. The bits of a positive float sort as the float does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Posting {
    weight_bits: Reverse<u32>,
    document: DocumentId,
}

/// Weighs texts. One that is kept for many of them is several times faster.
pub struct Scale(Embedder<u64, Tokenizer>);

impl Default for Scale {
    fn default() -> Self {
        Self(EmbedderBuilder::with_avgdl(TYPICAL_TERMS).build())
    }
}

impl Scale {
    pub fn weigh(&self, text: &str) -> Weights {
        let Embedding(mut weights) = self.0.embed(text);
        weights.sort_unstable_by_key(|term| term.index);
        weights.dedup_by_key(|term| term.index);
        Weights(weights.into())
    }
}

/// The BM25 weight of each distinct term of a text, in the order of the terms' hashes.
pub struct Weights(Box<[TokenEmbedding<u64>]>);

impl Weights {
    pub fn shares_a_term_with(&self, other: &Self) -> bool {
        self.0.iter().any(|term| other.get(term.index) > 0.0)
    }

    /// Whether it has half of the terms of `fact`, or many of them.
    pub fn tells(&self, fact: &Self) -> bool {
        let shared = fact.0.iter().filter(|term| self.get(term.index) > 0.0).count();
        shared >= fact.0.len().div_ceil(2).clamp(1, TELLING_TERMS)
    }

    fn get(&self, term: u64) -> f32 {
        self.0.binary_search_by_key(&term, |term| term.index).map_or(0.0, |at| self.0[at].value)
    }
}

/// Finds values of `T` by the text that each was inserted with.
pub struct Index<T> {
    /// `bm25::Scorer` scores every document that shares a term with the query, which for a common
    /// word is all of them. These sorted lists let a query stop after a term's best documents.
    postings: FxHashMap<u64, Vec<Posting>>,
    documents: FxHashMap<DocumentId, (T, Weights)>,
    next: u32,
}

/// Takes new documents. The lists that they join are sorted once, when it is dropped.
pub struct Adding<'a, T> {
    index: &'a mut Index<T>,
    terms: FxHashSet<u64>,
}

pub struct Match<'a, T> {
    pub value: &'a T,
    /// About 1 for a document that has every term of the query which any has.
    pub strength: f32,
    /// It has at most half of the query's terms, and only ones that say nothing about it.
    pub is_weak: bool,
}

/// A term of a query that some document has.
struct Wanted<'a> {
    term: u64,
    postings: &'a [Posting],
    /// BM25's inverse document frequency.
    rarity: f32,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { postings: FxHashMap::default(), documents: FxHashMap::default(), next: 0 }
    }
}

impl<T> Adding<'_, T> {
    pub fn insert(&mut self, value: T, weights: Weights) -> DocumentId {
        let document = DocumentId(self.index.next);
        self.index.next += 1;
        for term in &weights.0 {
            let posting = Posting { weight_bits: Reverse(term.value.to_bits()), document };
            self.index.postings.entry(term.index).or_default().push(posting);
            self.terms.insert(term.index);
        }
        self.index.documents.insert(document, (value, weights));
        document
    }
}

impl<T> Drop for Adding<'_, T> {
    fn drop(&mut self) {
        for term in &self.terms {
            // The stable sort takes linear time over the part that is sorted already.
            self.index.postings.entry(*term).and_modify(|postings| postings.sort());
        }
    }
}

impl<T> Index<T> {
    pub fn add(&mut self) -> Adding<'_, T> {
        Adding { index: self, terms: FxHashSet::default() }
    }

    pub fn remove(&mut self, documents: impl IntoIterator<Item = DocumentId>) {
        let gone = FxHashSet::from_iter(documents);
        let removed = gone.iter().filter_map(|document| self.documents.remove(document));
        let terms = removed.flat_map(|(_, weights)| weights.0).map(|term| term.index);
        for term in FxHashSet::from_iter(terms) {
            let Some(postings) = self.postings.get_mut(&term) else { continue };
            postings.retain(|posting| !gone.contains(&posting.document));
            if postings.is_empty() {
                self.postings.remove(&term);
            }
        }
    }

    /// The best matches, best first. Of two equal ones, the first inserted comes first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<&T> {
        self.matches(query, "", limit).map(|found| found.value).collect()
    }

    /// As [`Index::search`]. The words of `filler` count as common, however few documents have them.
    pub fn matches<'a>(
        &'a self,
        query: &str,
        filler: &str,
        limit: usize,
    ) -> impl Iterator<Item = Match<'a, T>> + use<'a, T> {
        let scale = Scale::default();
        let weigh = |text| scale.weigh(if self.documents.is_empty() { "" } else { text });
        let (asked, filler) = (weigh(query), weigh(filler));
        let query = self.rarest_terms(&asked);
        let whole: f32 = query.iter().map(|wanted| wanted.rarity).sum();
        self.rank(&query, limit).into_iter().filter_map(move |(id, score)| {
            let is_common = |wanted: &Wanted| {
                let holders = wanted.postings.len();
                filler.get(wanted.term) > 0.0
                    || (holders >= COMMON_FROM && holders * 2 > self.documents.len())
            };
            let (value, weights) = self.documents.get(&id)?;
            let mut shared = query.iter().filter(|wanted| weights.get(wanted.term) > 0.0);
            let is_weak = shared.clone().count() * 2 <= asked.0.len() && shared.all(is_common);
            Some(Match { value, strength: score / whole, is_weak })
        })
    }

    fn rank(&self, query: &[Wanted], limit: usize) -> Vec<(DocumentId, f32)> {
        let (estimates, are_exact) = estimate(query);
        if are_exact {
            return best(estimates, limit);
        }
        let score = |(id, _)| {
            let (_, weights) = self.documents.get(&id)?;
            Some((id, query.iter().map(|wanted| wanted.rarity * weights.get(wanted.term)).sum()))
        };
        best(best(estimates, limit.max(SHORTLIST)).into_iter().filter_map(score), limit)
    }

    fn rarest_terms(&self, query: &Weights) -> Vec<Wanted<'_>> {
        let known = |term: &TokenEmbedding<u64>| {
            let postings = self.postings.get(&term.index)?;
            let (all, with_term) = (self.documents.len() as f32, postings.len() as f32);
            let rarity = ((all - with_term + 0.5) / (with_term + 0.5)).ln_1p();
            Some(Wanted { term: term.index, postings, rarity })
        };
        let mut terms: Vec<_> = query.0.iter().filter_map(known).collect();
        terms.sort_by_key(|wanted| wanted.postings.len());
        terms.truncate(QUERY_TERMS);
        terms
    }
}

/// Partial scores from the head of each term's postings, and whether that was all of them. Rare
/// terms come first and leave what they do not spend to the common ones.
fn estimate(query: &[Wanted]) -> (FxHashMap<DocumentId, f32>, bool) {
    let postings: usize = query.iter().map(|wanted| wanted.postings.len()).sum();
    let mut scores = FxHashMap::default();
    scores.reserve(postings.min(POSTING_BUDGET));
    let mut budget = POSTING_BUDGET;
    for (done, Wanted { postings, rarity, .. }) in query.iter().enumerate() {
        let share = postings.len().min(budget / (query.len() - done));
        budget -= share;
        for posting in postings.iter().take(share) {
            *scores.entry(posting.document).or_default() +=
                rarity * f32::from_bits(posting.weight_bits.0);
        }
    }
    (scores, POSTING_BUDGET - budget == postings)
}

impl<T, S: AsRef<str>> FromIterator<(T, S)> for Index<T> {
    fn from_iter<I: IntoIterator<Item = (T, S)>>(documents: I) -> Self {
        let (mut index, scale) = (Self::default(), Scale::default());
        let mut adding = index.add();
        for (value, text) in documents {
            adding.insert(value, scale.weigh(text.as_ref()));
        }
        drop(adding);
        index
    }
}

fn best(
    scores: impl IntoIterator<Item = (DocumentId, f32)>,
    limit: usize,
) -> Vec<(DocumentId, f32)> {
    let mut ranked: Vec<_> =
        scores.into_iter().map(|(id, score)| (Reverse(score.to_bits()), id)).collect();
    if ranked.len() > limit {
        ranked.select_nth_unstable(limit);
        ranked.truncate(limit);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(Reverse(bits), id)| (id, f32::from_bits(bits))).collect()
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
        let ids: Vec<_> = (0..40)
            .map(|n| index.add().insert(n, Scale::default().weigh(&format!("note topic{n}"))))
            .collect();
        index.remove([ids[3]]);
        assert!(index.search("topic3", 5).is_empty());
        assert_eq!(index.search("note", 100).len(), 39);
        index.remove(ids);
        assert!(index.postings.is_empty());
    }

    #[test]
    fn common_words_cost_no_more_than_the_budget_and_hide_no_match() {
        let text = |n| format!("project note red{} blue{}", n % 100, n / 100);
        let index: Index<_> = (0..10_000).map(|n| (n, text(n))).collect();
        assert!(
            estimate(&index.rarest_terms(&Scale::default().weigh("project note"))).0.len()
                <= POSTING_BUDGET
        );
        assert_eq!(index.search("project note red76 blue98", 1), [&9876]);
    }

    #[test]
    fn a_document_added_later_is_found_in_lists_that_are_too_long_to_read() {
        let mut index: Index<_> = (0..5_000).map(|n| (n, "crab sand tide rock")).collect();
        index.add().insert(5_000, Scale::default().weigh("crab crab"));
        assert_eq!(index.search("crab", 2), [&5_000, &0]);
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!(excerpt("乌龙茶", 7), "乌龙…");
        assert_eq!(excerpt("乌龙茶", 9), "乌龙茶");
    }
}
