//! An admitted call. It is booked when it is dropped, so no exit can skip that or do it twice.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use smol_str::SmolStr;

use super::caller::Caller;
use super::demand::{BYTES_PER_TOKEN, Call, Demand, estimate_media, estimate_prompt};
use super::payers::Payers;
use super::prices::Listing;
use super::spans::CallSpans;
use super::task::TaskHold;
use super::{Ledger, blank_record};
use crate::catalogue::Price;
use crate::chat::{Charges, Fault, FaultKind, Microdollars, Request, Units, Usage};
use crate::llm::dialect::{StoredId, estimate_billed_tokens, estimate_body_tokens};
use crate::store::{Counts, Detail, FailedAttempt, HUNG_UP, Hold, Labels, Record, RequestId};

/// A provider that reports more is broken, and must not overflow the sums.
const MAX_REPORTED: u64 = 1_000_000_000;
/// About how fast a hosted model writes, for a reply or for reasoning that we never saw.
const TOKENS_PER_SECOND: u64 = 50;
/// An opening report has up to this much output, which stands for none.
const PLACEHOLDER_TOKENS: u64 = 16;

/// How many of a call's failed attempts the audit log keeps.
const MAX_FAILED_ATTEMPTS: usize = 16;

/// What a reply has used so far.
#[derive(Clone, Default)]
pub struct Progress {
    /// All zero until something is known.
    pub usage: Usage,
    pub charges: Charges,
    /// `usage` is our own count, not the provider's.
    pub is_estimate: bool,
    /// The text so far, to estimate from where `usage` lags behind it.
    pub output_bytes: u64,
    pub has_output: bool,
    /// What the provider says that it made or heard.
    pub units: Option<Units>,
    pub stored_as: Option<StoredId>,
}

pub struct Reservation {
    ledger: Arc<Ledger>,
    pub(super) holds: Vec<Hold>,
    pub(super) task_holds: Vec<TaskHold>,
    /// The cost of earlier tries, which have their own records.
    booked: Microdollars,
    billed_failure: Option<Box<Record>>,
    id: RequestId,
    key: SmolStr,
    sponsors: Vec<SmolStr>,
    labels: Labels,
    /// The accounts whose budgets an alert may be due for once this is booked.
    watched: Vec<Arc<Caller>>,
    route: &'static str,
    model: SmolStr,
    provider: SmolStr,
    listing: Listing,
    started: Instant,
    attempt_started: Instant,
    /// From then on, a failure is billed.
    reply_began: bool,
    first_token: Option<Duration>,
    /// How long this try took to show any text. `None` while it has shown none.
    silence: Option<Duration>,
    stored_as: Option<StoredId>,
    attempts: u32,
    /// A provider is working on it, and so may bill for it.
    upstream_busy: bool,
    demand: Demand,
    prompt: Prompt,
    output_bytes: u64,
    reported: Option<Usage>,
    charges: Charges,
    report_is_estimate: bool,
    units: Option<Units>,
    units_are_guessed: bool,
    end: CallEnd,
    receipt: Option<Receipt>,
    detail: Option<Box<Detail>>,
    spans: Option<Box<CallSpans>>,
}

/// What the ledger booked for a call.
#[derive(Clone, Debug, Default)]
pub struct Settlement {
    /// With the tokens of any steps that the provider ran on its side.
    pub usage: Usage,
    /// `None` for a model without a price.
    pub cost: Option<Microdollars>,
}

/// Holds a call's settlement from the moment that its reservation is dropped.
pub type Receipt = Arc<OnceLock<Settlement>>;

/// What the prompt is estimated from, until a back end reports on it.
enum Prompt {
    Body(Bytes),
    Request(Arc<Request>),
    Tokens(u64),
}

impl Prompt {
    fn tokens(&self) -> u64 {
        match self {
            Self::Body(body) => estimate_body_tokens(body),
            Self::Request(request) => estimate_billed_tokens(request),
            Self::Tokens(tokens) => *tokens,
        }
    }
}

enum CallEnd {
    Finished,
    Cached,
    /// Other calls have done its work, and are booked for it.
    Unmetered,
    Failed {
        status: u16,
        message: String,
    },
    HungUp,
}

impl Reservation {
    /// Boxed, because it is large and changes hands often.
    pub(super) fn new(ledger: Arc<Ledger>, payers: &Payers, call: &Call<'_>) -> Box<Self> {
        ledger.metrics.begin();
        let started = Instant::now();
        Box::new(Self {
            labels: ledger.labels.fit(&payers.caller.name, payers.labels.clone()),
            watched: if ledger.has_alerts() { payers.budgeted() } else { Vec::new() },
            ledger,
            holds: Vec::new(),
            task_holds: Vec::new(),
            booked: Microdollars(0),
            billed_failure: None,
            id: call.id,
            key: payers.caller.name.clone(),
            sponsors: payers.sponsors.iter().map(|sponsor| sponsor.name.clone()).collect(),
            route: call.route,
            model: call.model.into(),
            provider: SmolStr::default(),
            listing: Listing::default(),
            started,
            attempt_started: started,
            reply_began: false,
            first_token: None,
            silence: None,
            stored_as: None,
            attempts: 0,
            upstream_busy: false,
            demand: call.demand,
            prompt: Prompt::Tokens(estimate_prompt(call.demand.request_bytes)),
            output_bytes: 0,
            reported: None,
            charges: Charges::default(),
            report_is_estimate: false,
            units: call.demand.units,
            units_are_guessed: matches!(
                call.demand.units,
                Some(Units::Seconds(_) | Units::Images(_))
            ),
            end: CallEnd::HungUp,
            receipt: None,
            detail: None,
            spans: CallSpans::start(payers, call),
        })
    }

    pub fn set_body(&mut self, body: Bytes) {
        self.prompt = Prompt::Body(body);
    }

    pub fn set_request(&mut self, request: Arc<Request>) {
        self.prompt = Prompt::Request(request);
    }

    /// A try begins, at the price of its own model.
    pub fn attempt(&mut self, provider: &str, model: &str) {
        if let Some(record) = self.billed_failure.take() {
            // It gets a record of its own, because the call goes on.
            self.ledger.metrics.count_usage(&record);
            self.booked += record.counts.cost;
            self.ledger.book(&[], *record);
            self.reply_began = false;
        }
        if *self.model != *model {
            self.model = model.into();
        }
        self.provider = provider.into();
        self.listing = self.ledger.catalog.load().listing(provider, model);
        self.attempts += 1;
        self.attempt_started = Instant::now();
        self.upstream_busy = true;
    }

    /// What the audit log keeps beside the figures.
    pub fn detail(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }

    pub fn note_failed_attempt(&mut self, status: u16, fault: &Fault) {
        let (provider, model, error) =
            (self.provider.clone(), self.model.clone(), self.loggable(fault));
        let latency_ms = self.attempt_started.elapsed().as_millis().try_into().unwrap_or(u32::MAX);
        let attempts = &mut self.detail().failed_attempts;
        if attempts.len() < MAX_FAILED_ATTEMPTS {
            attempts.push(FailedAttempt { provider, model, status, latency_ms, error });
        }
    }

    /// A try that `is_billed` all the same is booked as an estimate.
    pub fn attempt_failed(&mut self, fault: &Fault, is_billed: bool) {
        let message = self.loggable(fault);
        self.upstream_busy = is_billed;
        if is_billed {
            self.begin_reply();
            let status = if fault.kind == FaultKind::Timeout { 504 } else { 502 };
            let record = self.record(status, Some(message.clone()), self.started.elapsed());
            self.billed_failure = Some(Box::new(record));
        }
        self.ledger.metrics.count_failure(&self.provider, message);
    }

    /// `None` while traces are off.
    pub fn spans(&mut self) -> Option<&mut CallSpans> {
        self.spans.as_deref_mut()
    }

    pub fn end_attempt_span(&mut self, status: u16, fault: &Fault) {
        if let Some(spans) = &mut self.spans {
            let message = self.ledger.catalog.load().fit_to_keep(fault.for_log());
            spans.attempt_failed(status, &message, self.billed_failure.as_deref());
        }
    }

    pub fn attempt_answered(&self) {
        self.ledger.provider_answered(&self.provider, &self.model);
    }

    /// The deployment has failed in a way that other calls would meet too.
    pub fn deployment_failed(&self, fault: &Fault) {
        self.ledger.provider_failed(&self.provider, &self.model, &self.loggable(fault));
    }

    /// From now on, a failure is billed.
    pub fn begin_reply(&mut self) {
        self.reply_began = true;
    }

    /// A later report replaces an earlier one.
    pub fn report(&mut self, progress: Progress) {
        let Progress {
            usage,
            mut charges,
            is_estimate,
            output_bytes,
            has_output,
            units,
            stored_as,
        } = progress;
        let placeholder = if is_estimate { 0 } else { PLACEHOLDER_TOKENS };
        if output_bytes > 0 || usage.completion_tokens() > placeholder {
            self.silence.get_or_insert_with(|| self.attempt_started.elapsed());
        }
        self.stored_as = stored_as;
        (self.report_is_estimate, self.output_bytes) = (is_estimate, output_bytes);
        // A back end reports an estimate of its own, and a long stream should not keep the prompt.
        self.prompt = Prompt::Tokens(match &self.prompt {
            Prompt::Body(body) => estimate_prompt(body.len()),
            Prompt::Request(_) if usage.prompt_tokens() > 0 => sane(usage).prompt_tokens(),
            prompt => prompt.tokens(),
        });
        if has_output {
            self.first_token.get_or_insert_with(|| self.started.elapsed());
        }
        if units.is_some() {
            (self.units, self.units_are_guessed) = (units, false);
        }
        charges.steps.iter_mut().for_each(|step| step.usage = sane(step.usage));
        (self.reported, self.charges) = (Some(sane(usage)), charges);
    }

    pub fn receipt(&mut self) -> Receipt {
        self.receipt.get_or_insert_default().clone()
    }

    /// Whether the store can book the call after a crash, and there would be a cost to book.
    pub fn needs_checkpoints(&self) -> bool {
        self.listing.price.is_some() && self.ledger.keeps_checkpoints(&self.key)
    }

    /// Stores what the call has used so far, to be booked if this process dies before it ends.
    pub fn checkpoint(&mut self) {
        self.prompt = Prompt::Tokens(self.prompt.tokens());
        let error = Some("the process ended before the reply did".into());
        self.ledger.store.checkpoint(self.record(500, error, self.started.elapsed()));
    }

    pub fn finish(mut self: Box<Self>) {
        self.end = CallEnd::Finished;
    }

    pub fn finish_unmetered(mut self: Box<Self>) {
        self.end = CallEnd::Unmetered;
    }

    pub fn finish_cached(mut self: Box<Self>) {
        self.end = CallEnd::Cached;
    }

    pub fn fail(mut self: Box<Self>, status: u16, fault: &Fault) {
        self.end = CallEnd::Failed { status, message: self.loggable(fault) };
    }

    fn loggable(&self, fault: &Fault) -> String {
        self.ledger.catalog.load().fit_to_keep(fault.for_log())
    }

    fn record(&self, status: u16, error: Option<String>, latency: Duration) -> Record {
        let millis = |span: Duration| u32::try_from(span.as_millis()).unwrap_or(u32::MAX);
        Record {
            sponsors: self.sponsors.clone(),
            labels: self.labels.clone(),
            provider: self.provider.clone(),
            status,
            latency_ms: millis(latency),
            first_token_ms: self.first_token.map(millis),
            retries: self.attempts.saturating_sub(1),
            cached: matches!(self.end, CallEnd::Cached),
            counts: self.counts(),
            error,
            detail: self.detail.clone(),
            ..blank_record(self.id, self.key.clone(), self.route, self.model.clone())
        }
    }

    fn counts(&self) -> Counts {
        let free = Price::default();
        let price = self.listing.price.as_deref().unwrap_or(&free);
        // Every call uses tokens, so a report of none is no report.
        let reported = self.reported.filter(|usage| usage.total() > 0);
        let (usage, estimated) = match (&self.end, reported, self.units) {
            (CallEnd::Cached, ..) => return Counts { requests: 1, ..Counts::default() },
            (CallEnd::Unmetered, ..) => return Counts::default(),
            (CallEnd::Finished, Some(usage), _) => (usage, self.report_is_estimate),
            (CallEnd::Failed { .. }, None, _) if !self.reply_began => {
                return Counts::default();
            }
            (CallEnd::HungUp, ..) if !self.upstream_busy => return Counts::default(),
            (_, None, Some(units)) => self.stand_in(units, price),
            _ => (self.estimate(), true),
        };
        let estimated = estimated
            || (self.units_are_guessed && price.cost(&Usage::default(), self.units).0 > 0);
        let price_of =
            |model: &str| self.ledger.catalog.load().listing(&self.provider, model).price;
        let cost = self.stated_cost().unwrap_or_else(|| {
            price.bill(&usage, &self.charges, self.units, jiff::Timestamp::now(), price_of)
        });
        let is_unfinished = estimated && self.demand.runs_in_background;
        let reserved = is_unfinished.then(|| super::ceiling::of(&self.listing, &self.demand));
        let cost = reserved.flatten().unwrap_or_default().max(cost);
        let (saved, usage) = (saved(price, usage), self.charges.total(usage));
        Counts { requests: 1, estimated: estimated.into(), usage, cost, saved }
    }

    fn stated_cost(&self) -> Option<Microdollars> {
        self.charges.stated.filter(|_| self.listing.takes_stated_cost)
    }

    /// Tokens for media whose provider counted none, and whether there are any: a model that is
    /// priced by the unit needs none.
    fn stand_in(&self, units: Units, price: &Price) -> (Usage, bool) {
        let mut usage = self.estimate();
        usage += estimate_media(units);
        if price.cost(&usage, None).0 > 0 { (usage, true) } else { (Usage::default(), false) }
    }

    /// What the provider has reported, filled up from the bytes that passed, from the turns that it
    /// keeps, and from the time in which it wrote or reasoned unseen.
    fn estimate(&self) -> Usage {
        let mut usage = self.reported.unwrap_or_default();
        let has_prompt = usage.prompt_tokens() > 0;
        if !has_prompt {
            usage.input = self.prompt.tokens();
        }
        if let Some(id) = self.demand.continues.filter(|_| !has_prompt || self.report_is_estimate) {
            let stored = self.ledger.stored_turns.tokens(id).unwrap_or(self.listing.window);
            usage.input = usage.input.max((usage.input + stored).min(self.listing.window));
        }
        usage.output +=
            self.output_bytes.div_ceil(BYTES_PER_TOKEN).saturating_sub(usage.completion_tokens());
        if usage.reasoning == 0 && !matches!(self.end, CallEnd::Finished) {
            let silence = self.silence.unwrap_or_else(|| self.attempt_started.elapsed());
            let unseen = silence.as_secs() * TOKENS_PER_SECOND;
            usage.output += unseen.min(self.demand.output(unseen).saturating_sub(usage.output));
        }
        usage
    }
}

fn saved(price: &Price, usage: Usage) -> Microdollars {
    if usage.cache_read == 0 {
        return Microdollars(0);
    }
    let uncached = Usage { input: usage.input + usage.cache_read, cache_read: 0, ..usage };
    Microdollars(price.cost(&uncached, None).0.saturating_sub(price.cost(&usage, None).0))
}

fn sane(usage: Usage) -> Usage {
    let Usage { input, cache_read, cache_write, output, reasoning } = usage;
    let [input, cache_read, cache_write, output, reasoning] =
        [input, cache_read, cache_write, output, reasoning].map(|it| it.min(MAX_REPORTED));
    Usage { input, cache_read, cache_write, output, reasoning }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (status, error) = match &mut self.end {
            CallEnd::Finished | CallEnd::Cached | CallEnd::Unmetered => (200, None),
            CallEnd::Failed { status, message } => (*status, Some(std::mem::take(message))),
            CallEnd::HungUp => (HUNG_UP, Some("the client hung up".into())),
        };
        let latency = self.started.elapsed();
        let record = self.record(status, error, latency);
        let mut counts = record.counts;
        let grown = self.demand.continues.filter(|id| matches!(id, StoredId::Conversation(_)));
        for id in grown.into_iter().chain(self.stored_as).filter(|_| counts.usage.total() > 0) {
            self.ledger.stored_turns.note(id, counts.usage.total());
        }
        counts.cost += self.booked;
        if let Some(receipt) = &self.receipt {
            let is_priced = self.listing.price.is_some() || self.stated_cost().is_some();
            receipt.get_or_init(|| Settlement {
                usage: counts.usage,
                cost: is_priced.then_some(counts.cost),
            });
        }
        self.ledger.metrics.end(&record, latency, self.first_token);
        if let Some(spans) = self.spans.take() {
            let earlier = self.attempt_started.duration_since(self.started);
            spans.end(&record, self.first_token.map(|wait| wait.saturating_sub(earlier)));
        }
        self.task_holds.iter().for_each(|hold| hold.charge(counts.cost));
        self.ledger.book(&self.holds, record);
        if !self.watched.is_empty() {
            self.ledger.check_budgets_soon(std::mem::take(&mut self.watched));
        }
    }
}
