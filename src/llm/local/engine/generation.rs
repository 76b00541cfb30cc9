//! One request for text, from its prompt's tokens to the last event of its answer.

use anyhow::Result;
use encoding_rs::{Decoder, UTF_8};
use llama_cpp_2::token::LlamaToken;
use tokio::sync::mpsc;

use super::model::Model;
use super::request::{Hold, check_size, too_long};
use super::sampler::Sampler;
use super::saved::Owner;
use super::vision::Picture;
use crate::chat::{Event, Fault, Request, StopReason, Usage};
use crate::llm::dialect::Stops;
use crate::llm::local::prompt::{PICTURE, Parser, Prompt};

/// An answer that ends in this many tokens of one phrase, over and over, is stuck.
const LOOP_LENGTH: usize = 384;

/// The events of one step, or what went wrong.
pub type Update = Result<Vec<Event>, Fault>;

pub enum Input {
    /// The request's messages, in the model's template.
    Chat,
    /// Text to go on with. It is taken as it is, control tokens and all.
    Text { prompt: String, suffix: Option<String> },
}

pub struct Generation {
    /// The prompt and the answer so far.
    pub tokens: Vec<LlamaToken>,
    pub owner: Owner,
    pictures: Vec<Picture>,
    prompt_length: usize,
    max_tokens: Option<usize>,
    /// The most that `tokens` may hold.
    window: usize,
    sampler: Sampler,
    /// Whether the grammar binds the whole answer after any reasoning.
    forced: bool,
    thinking_budget: u64,
    utf8: Decoder,
    stops: Stops,
    parser: Parser,
    usage: Usage,
    events: Vec<Event>,
    listener: mpsc::Sender<Update>,
    _hold: Hold,
}

impl Generation {
    /// Does all the work that needs no engine: rendering, tokenizing and compiling the grammar.
    pub fn prepare(
        model: &Model,
        request: &Request,
        input: Input,
        hold: Hold,
    ) -> Result<(Self, mpsc::Receiver<Update>), Fault> {
        Stops::check(&request.stop)?;
        let (prompt, tokens, pictures) = match input {
            Input::Chat => {
                let mut prompt = model.template.render(request, &model.guard)?;
                let (tokens, pictures) = tokenize_chat(model, &mut prompt)?;
                (prompt, tokens, pictures)
            }
            Input::Text { prompt, suffix } => {
                (Prompt::plain(), tokenize_text(model, &prompt, suffix.as_deref())?, Vec::new())
            }
        };
        let (window, cells) = (model.plan.window as usize, tokens.len() + extra_cells(&pictures));
        if cells >= window {
            return Err(too_long(cells, window));
        } else if tokens.is_empty() {
            return Err(Fault::invalid("the prompt is empty"));
        } else if request.max_tokens == Some(0) {
            return Err(Fault::invalid("max_tokens must be at least 1"));
        }
        let forced = prompt.grammar.as_ref().is_some_and(|grammar| grammar.from_start);
        let grammar = prompt.grammar.map(|grammar| grammar.compile(|lark| model.compile(lark)));
        let stops: Vec<String> =
            request.stop.iter().cloned().chain(prompt.stop.map(str::to_owned)).collect();
        let mut parser = prompt.parser;
        let events = parser.push(prompt.opening);
        // With a place for every possible step, a slow reader never holds up the batch.
        let (listener, updates) = mpsc::channel(window + 2);
        let generation = Self {
            prompt_length: tokens.len(),
            tokens,
            window: window - extra_cells(&pictures),
            pictures,
            owner: Owner::named(&request.local.owner),
            max_tokens: request.max_tokens.map(|most| most as usize),
            sampler: Sampler::new(model, request, prompt.greedy_by_default, grammar.transpose()?)?,
            forced,
            thinking_budget: prompt.thinking_budget.map_or(u64::MAX, u64::from),
            utf8: UTF_8.new_decoder_without_bom_handling(),
            stops: Stops::new(&stops),
            parser,
            usage: Usage::default(),
            events,
            listener,
            _hold: hold,
        };
        Ok((generation, updates))
    }

    /// How many it takes in the KV cache.
    pub fn cells(&self) -> usize {
        self.tokens.len() + extra_cells(&self.pictures)
    }

    /// How many more tokens the answer may have.
    pub fn room(&self) -> usize {
        let most = self.prompt_length.saturating_add(self.max_tokens.unwrap_or(usize::MAX));
        most.min(self.window).saturating_sub(self.tokens.len())
    }

    pub fn next_picture(&self, from: usize) -> Option<&Picture> {
        self.pictures.iter().find(|picture| picture.places.start >= from)
    }

    pub fn is_abandoned(&self) -> bool {
        self.listener.is_closed()
    }

    /// Notes that the engine has taken the request up, and found `cached` tokens of it in its cache.
    pub fn start(&mut self, cached: usize) {
        if self.usage == Usage::default() {
            self.usage.cache_read = cached as u64;
            self.usage.input = (self.cells() - cached) as u64;
            let _ = self.listener.try_send(Ok(vec![Event::Usage(self.usage)]));
        }
    }

    pub fn fail(&self, fault: Fault) {
        let _ = self.listener.try_send(Err(fault));
    }

    /// Adds a token from each row of logits, for as long as those were the tokens of `draft`. Returns
    /// whether the answer goes on.
    pub fn advance(&mut self, model: &Model, rows: &[&[f32]], draft: &[LlamaToken]) -> bool {
        let (start, mut stop) = (self.tokens.len(), None);
        for (written, logits) in rows.iter().enumerate() {
            if stop.is_some() || Some(&self.tokens[start..]) != draft.get(..written) {
                break;
            }
            match self.write_token(model, logits) {
                Ok(reason) => stop = reason,
                Err(error) => {
                    self.fail(Fault::invalid(format!("{error:#}")));
                    return false;
                }
            }
        }
        if let Some(stop) = &stop {
            self.events.extend(self.parser.push(&self.stops.flush()));
            self.events.extend(self.parser.finish());
            self.events.extend([Event::Usage(self.usage), Event::Stop(stop.clone())]);
        }
        if !self.events.is_empty() {
            let _ = self.listener.try_send(Ok(std::mem::take(&mut self.events)));
        }
        stop.is_none()
    }

    fn write_token(&mut self, model: &Model, logits: &[f32]) -> Result<Option<StopReason>> {
        let thought = self.parser.open_thought();
        if !self.sampler.is_bound() {
            if let Some(written) = self.parser.call_so_far() {
                self.sampler.bind(written)?;
            } else if self.forced && thought.is_none() {
                self.sampler.bind("")?;
            }
        }
        let token = self.sampler.pick(model, logits)?;
        let ends = model.llama.vocab().is_eog(token);
        let tokens = match thought {
            Some(marks)
                if self.usage.reasoning >= self.thinking_budget || (ends && self.forced) =>
            {
                model.tokenize(&marks.closing())
            }
            _ => vec![token],
        };
        for token in tokens {
            if let Some(stop) = self.take(model, token) {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    fn take(&mut self, model: &Model, token: LlamaToken) -> Option<StopReason> {
        self.tokens.push(token);
        let thinking = self.parser.open_thought().is_some();
        *(if thinking { &mut self.usage.reasoning } else { &mut self.usage.output }) += 1;

        let ends = model.llama.vocab().is_eog(token);
        let bytes = if ends { Vec::new() } else { model.piece(token) };
        let mut text = String::with_capacity(3 * bytes.len() + 8);
        let _ = self.utf8.decode_to_string(&bytes, &mut text, false);
        // Stop strings end the answer's text, not its reasoning or a call.
        let (text, stop) = match thinking || self.parser.is_in_call() || self.forced {
            true => (self.stops.flush() + &text, None),
            false => self.stops.push(&text),
        };
        self.events.extend(self.parser.push(&text));

        let answer = self.tokens.split_at(self.prompt_length).1;
        if stop.is_some() {
            Some(StopReason::StopSequence(stop))
        } else if ends || self.sampler.is_complete() {
            Some(if self.parser.has_called() { StopReason::ToolCalls } else { StopReason::EndTurn })
        } else if self.max_tokens.map_or_else(|| is_stuck(answer), |most| answer.len() >= most) {
            Some(StopReason::MaxTokens)
        } else {
            (self.tokens.len() >= self.window).then_some(StopReason::ContextWindow)
        }
    }
}

fn extra_cells(pictures: &[Picture]) -> usize {
    pictures.iter().map(|picture| picture.extra_cells).sum()
}

fn tokenize_chat(
    model: &Model,
    prompt: &mut Prompt,
) -> Result<(Vec<LlamaToken>, Vec<Picture>), Fault> {
    let window = model.plan.window as usize;
    check_size(&prompt.text, window)?;
    if prompt.text.matches(PICTURE).count() != prompt.pictures.len()
        || prompt.text.ends_with(PICTURE)
    {
        return Err(Fault::invalid("the model's chat template cannot show these pictures"));
    }
    let mut texts = prompt.text.split(PICTURE);
    let (mut tokens, mut pictures) =
        (model.tokenize_prompt(texts.next().unwrap_or("")), Vec::new());
    for (media, text) in prompt.pictures.drain(..).zip(texts) {
        let vision = model.vision.as_ref().ok_or(Fault::invalid("this model reads text only"))?;
        pictures.push(vision.place(media, &mut tokens)?);
        tokens.extend(model.tokenize(text));
        let cells = tokens.len() + extra_cells(&pictures);
        if cells > window {
            return Err(too_long(format_args!("at least {cells}"), window));
        }
    }
    Ok((tokens, pictures))
}

fn tokenize_text(
    model: &Model,
    prompt: &str,
    suffix: Option<&str>,
) -> Result<Vec<LlamaToken>, Fault> {
    suffix
        .iter()
        .chain([&prompt])
        .try_for_each(|text| check_size(text, model.plan.window as usize))?;
    match (suffix.and_then(|suffix| model.tokenize_gap(prompt, suffix)), suffix) {
        (Some(tokens), _) => Ok(tokens),
        (None, None | Some("")) => Ok(model.tokenize_prompt(prompt)),
        (None, Some(_)) => Err(Fault::invalid(
            "this model was not trained to fill a gap; leave out `suffix`, or choose a code model",
        )),
    }
}

fn is_stuck(answer: &[LlamaToken]) -> bool {
    answer.last_chunk::<LOOP_LENGTH>().is_some_and(|end| {
        (1..=LOOP_LENGTH / 4).any(|period| end.iter().zip(&end[period..]).all(|(a, b)| a == b))
    })
}
