//! Picks each token of an answer, within its grammar where one binds.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::data::LlamaTokenData;
use llama_cpp_2::token::data_array::LlamaTokenDataArray;
use llguidance::Matcher;

use super::draw::{Limits, draw};
use super::model::{Model, summary};
use crate::chat::{Fault, Request};

/// How many of the answer's last tokens a penalty can count.
const PENALTY_WINDOW: i32 = 1024;
const REPEAT_WINDOW: i32 = 64;
/// JSON sets no limit, and a small model that may write another digit does. Any `u64` fits.
const MAX_DIGITS: usize = 20;
const MAX_EXPONENT_DIGITS: usize = 3;

pub struct Sampler {
    limits: Limits,
    random: fastrand::Rng,
    penalties: LlamaSampler,
    /// The answer's tokens. They are the only ones that a penalty can move.
    used: BTreeSet<LlamaToken>,
    grammar: Option<Matcher>,
    bound: bool,
    /// What the bound answer ends in, as far as it could be part of a number.
    number: Vec<u8>,
}

impl Sampler {
    pub fn new(
        model: &Model,
        request: &Request,
        greedy_by_default: bool,
        grammar: Option<Matcher>,
    ) -> Result<Self, Fault> {
        let setting = |name: &str, value: Option<f64>, default: f64, low: f64, high: f64| {
            let value = value.unwrap_or(default);
            let problem = || Fault::invalid(format!("{name} must be from {low} to {high}"));
            (low..=high).contains(&value).then_some(value as f32).ok_or_else(problem)
        };
        let (asked, local) = (&request.sampling, &request.local);
        let usual = if greedy_by_default { 0.0 } else { 0.7 };
        let limits = Limits {
            temperature: setting("temperature", asked.temperature, usual, 0.0, 5.0)?,
            top_p: setting("top_p", asked.top_p, 0.95, 0.0, 1.0)?,
            min_p: setting("min_p", asked.min_p, 0.05, 0.0, 1.0)?,
            top_k: asked.top_k.unwrap_or(40) as usize,
        };
        let frequency = setting("frequency_penalty", asked.frequency_penalty, 0.0, -2.0, 2.0)?;
        let presence = setting("presence_penalty", asked.presence_penalty, 0.0, -2.0, 2.0)?;
        // Clients send 0 to mean none.
        let repeat = local.repeat_penalty.filter(|penalty| *penalty != 0.0);
        let repeat = setting("repeat_penalty", repeat, 1.0, 0.1, 10.0)?;
        let repeat_window = match local.repeat_last_n.unwrap_or(REPEAT_WINDOW) {
            tokens @ 0..PENALTY_WINDOW => tokens,
            _ => PENALTY_WINDOW,
        };

        let vocabulary = model.llama.n_vocab();
        let mut penalties = vec![
            LlamaSampler::penalties(vocabulary, repeat_window, repeat, 0.0, 0.0),
            LlamaSampler::penalties(vocabulary, PENALTY_WINDOW, 1.0, frequency, presence),
        ];
        if greedy_by_default && asked.temperature.is_none() {
            // Always taking the likeliest token leads in circles, unless long repeats are penalised.
            penalties.push(LlamaSampler::dry(&model.llama, 0.8, 1.75, 5, PENALTY_WINDOW, [""; 0]));
        }
        let seeded = |seed: i64| fastrand::Rng::with_seed(seed.cast_unsigned());
        Ok(Self {
            limits,
            random: asked.seed.filter(|seed| *seed != -1).map_or_else(fastrand::Rng::new, seeded),
            penalties: LlamaSampler::chain(penalties, true),
            used: BTreeSet::new(),
            grammar,
            bound: false,
            number: Vec::new(),
        })
    }

    pub fn is_bound(&self) -> bool {
        self.bound
    }

    /// Whether the grammar has been followed to its end.
    pub fn is_complete(&self) -> bool {
        self.bound && self.grammar.as_ref().is_some_and(Matcher::is_stopped)
    }

    /// Puts the grammar in force, with `written` as its first bytes.
    pub fn bind(&mut self, written: &str) -> Result<()> {
        let grammar = self.grammar.as_mut().context("there is no grammar to follow")?;
        let tokens = grammar.tok_env()?.tok_trie().greedy_tokenize(written.as_bytes());
        self.bound = true;
        grammar.consume_tokens(&tokens).map_err(|error| anyhow!(summary(&error)))
    }

    pub fn pick(&mut self, model: &Model, logits: &[f32]) -> Result<LlamaToken> {
        let logits = self.penalised(model, logits);
        let mut id = draw(&logits, self.limits, &mut self.random).context("no token can follow")?;
        if self.bound {
            id = self
                .within_grammar(model, &logits, id)
                .map_err(|error| anyhow!("the schema cannot be followed: {}", summary(&error)))?;
        }
        let token = LlamaToken(id as i32);
        self.penalties.accept(token);
        self.used.insert(token);
        Ok(token)
    }

    fn penalised(&mut self, model: &Model, logits: &[f32]) -> Vec<f32> {
        let mut logits = logits.to_vec();
        let used = self.used.iter().map(|&it| LlamaTokenData::new(it, logits[it.0 as usize], 0.0));
        let used = LlamaTokenDataArray::from_iter(used, false).with_sampler(&mut self.penalties);
        let moved = used.data.iter().map(|token| (token.id(), token.logit()));
        let vocab = model.llama.vocab();
        let banned = vocab.suppress_tokens();
        for (token, logit) in moved.chain(banned.iter().map(|&it| (it, f32::NEG_INFINITY))) {
            if let Some(place) = logits.get_mut(token.0 as usize) {
                *place = logit;
            }
        }
        logits
    }

    /// A model mostly follows the grammar unaided, and checking one token costs far less than
    /// masking all of them. So `drawn` stands if it can.
    fn within_grammar(&mut self, model: &Model, logits: &[f32], drawn: usize) -> Result<usize> {
        let grammar = self.grammar.as_mut().context("there is no grammar to follow")?;
        let piece = |id: usize| model.piece(LlamaToken(id as i32));
        let room = digits_left(&self.number);
        let room =
            if room <= MAX_EXPONENT_DIGITS && can_end_number(grammar)? { room } else { usize::MAX };
        let fits = |id: usize| {
            room == usize::MAX
                || piece(id).iter().take_while(|it| it.is_ascii_digit()).count() <= room
        };
        let mut id = drawn;
        if !fits(id) || grammar.try_consume_tokens(&[id as u32])? == 0 {
            let mut allowed = vec![f32::NEG_INFINITY; logits.len()];
            grammar.compute_mask()?.iter_set_entries(|id| {
                if id < logits.len() && fits(id) {
                    allowed[id] = logits[id];
                }
            });
            id = draw(&allowed, self.limits, &mut self.random).context("no token fits")?;
            grammar.consume_token(id as u32)?;
        }
        self.number.extend(piece(id));
        let start = self.number.iter().rposition(|byte| !b"0123456789eE+-".contains(byte));
        self.number.drain(..start.map_or(0, |at| at + 1));
        Ok(id)
    }
}

fn digits_left(number: &[u8]) -> usize {
    let digits = number.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let has_exponent = number.iter().any(|byte| byte.eq_ignore_ascii_case(&b'e'));
    (if has_exponent { MAX_EXPONENT_DIGITS } else { MAX_DIGITS }).saturating_sub(digits)
}

/// Digits in a string can be followed by a quote, or by none of what ends a value.
fn can_end_number(grammar: &mut Matcher) -> Result<bool> {
    let tokens = grammar.tok_env()?;
    let mut allows = |byte: u8| {
        grammar.validate_tokens(&tokens.tok_trie().greedy_tokenize(&[byte])).is_ok_and(|n| n > 0)
    };
    Ok(!allows(b'"') && (b",}]\n".iter().copied().any(allows) || grammar.is_accepting()?))
}
