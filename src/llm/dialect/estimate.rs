//! Token counts where no provider has given one.

use base64::prelude::*;
use bytes::Bytes;
use serde::Deserialize;

use super::density::{self, Spelling, TokenCounter};
use super::media;
use crate::chat::{Block, Charges, Content, Request, Usage};

const BYTES_PER_TOKEN: u64 = 4;
/// About what providers charge for a large image or a page of a document.
const MEDIA_TOKENS: u64 = 1600;
const BASE64_BYTES_PER_PAGE: usize = 40_000;
/// A larger file is mostly pictures.
const MAX_GUESSED_PAGES: usize = 100;
const MESSAGE_OVERHEAD: u64 = 4;

/// The prompt's size by its length, which is the same each time that it is asked.
pub fn estimate_tokens(request: &Request) -> u64 {
    of_request(request, |text| weight(text.as_bytes()).div_ceil(BYTES_PER_TOKEN))
}

/// The prompt's size by samples of its text, which is nearer to what a provider counts.
pub fn estimate_billed_tokens(request: &Request) -> u64 {
    of_request(request, |text| density::tokens(text.as_bytes(), Spelling::Plain))
}

fn of_request(request: &Request, of_text: fn(&str) -> u64) -> u64 {
    let messages =
        request.messages.iter().map(|m| MESSAGE_OVERHEAD + of_blocks(&m.blocks, of_text));
    let tools = request.tools.iter().map(|tool| {
        of_text(&tool.name) + of_text(&tool.description) + of_text(&tool.parameters.to_string())
    });
    messages.chain(tools).sum()
}

/// Reads the reply of any provider's token counter.
pub fn decode_count(body: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Count {
        #[serde(alias = "inputTokens", alias = "totalTokens")]
        input_tokens: u64,
    }
    serde_json::from_slice::<Count>(body).ok().map(|count| count.input_tokens)
}

fn of_blocks(blocks: &[Block], of_text: fn(&str) -> u64) -> u64 {
    let of_block = |block: &Block| match &block.content {
        Content::Text(text) | Content::Thinking(text) => of_text(text),
        Content::Media(_) => MEDIA_TOKENS,
        Content::ToolCall(call) => {
            MESSAGE_OVERHEAD + of_text(&call.name) + of_text(&call.arguments)
        }
        Content::ToolResult(result) => MESSAGE_OVERHEAD + of_blocks(&result.content, of_text),
        Content::RedactedThinking(_) | Content::Opaque(_) => 0,
    };
    blocks.iter().map(of_block).sum()
}

/// The length in bytes, but for ideographs and emoji: at three bytes or more, each is about a token.
fn weight(text: &[u8]) -> u64 {
    // A count that fits a byte is vectorised.
    let wide = |run: &[u8]| run.iter().fold(0_u8, |count, byte| count + u8::from(*byte >= 0xE0));
    text.len() as u64 + text.chunks(128).map(|run| u64::from(wide(run))).sum::<u64>()
}

/// The prompt's size from an unparsed body.
pub fn estimate_body_tokens(body: &[u8]) -> u64 {
    const LONG: usize = 8192;
    let (mut total, mut counted, mut at) = (0, 0, 0);
    while let Some(ahead) = body.get(at..at + LONG) {
        at += 1 + memchr::memrchr(b'"', ahead).unwrap_or_else(|| {
            let (before, rest) = body.split_at(at);
            let run = memchr::memchr(b'"', rest).unwrap_or(rest.len());
            if is_media(before, counted, ahead) {
                total += density::tokens(before.split_at(counted).1, Spelling::Json);
                total += MEDIA_TOKENS * pages(rest.split_at(run).0);
                counted = at + run;
            }
            run
        });
    }
    total + density::tokens(body.split_at(counted).1, Spelling::Json)
}

/// Whether a long string is a file: it stands under a key for one, or next in a list after the
/// file that ended at `last_end`, and starts as one.
fn is_media(before: &[u8], last_end: usize, start: &[u8]) -> bool {
    const KEYS: [&str; 6] =
        ["\"data\"", "\"bytes\"", "\"url\"", "\"image_url\"", "\"file_data\"", "\"images\""];
    let lead = before.strip_suffix(b"\"").unwrap_or_default().trim_ascii_end();
    let key = lead.strip_suffix(b"[").unwrap_or(lead).trim_ascii_end().strip_suffix(b":");
    let is_next =
        lead.strip_suffix(b",").is_some_and(|it| it.trim_ascii_end().len() == last_end + 1);
    let data = media::split_data_url(start).map_or(start, |(_, data)| data);
    let is_named =
        |key: &[u8]| KEYS.iter().any(|name| key.trim_ascii_end().ends_with(name.as_bytes()));
    (is_next || key.is_some_and(is_named))
        && media::sniff(data).is_some_and(|mime| !mime.starts_with("text/"))
}

/// The pages of a base64 PDF, and 1 for any other file.
fn pages(file: &[u8]) -> u64 {
    let data = media::split_data_url(file).map_or(file, |(_, data)| data);
    if media::sniff(data) != Some(media::PDF) {
        return 1;
    }
    let unescaped: Vec<_> = data.iter().copied().filter(|byte| *byte != b'\\').collect();
    let pdf = BASE64_STANDARD.decode(unescaped).unwrap_or_default();
    let kinds = memchr::memmem::find_iter(&pdf, b"/Type");
    let kinds = kinds.filter_map(|at| pdf.get(at + 5..)?.trim_ascii_start().strip_prefix(b"/Page"));
    match kinds.filter(|rest| !rest.first().is_some_and(u8::is_ascii_alphabetic)).count() {
        // They are listed in a compressed stream.
        0 => data.len().div_ceil(BASE64_BYTES_PER_PAGE).min(MAX_GUESSED_PAGES) as u64,
        count => count as u64,
    }
}

/// What a call has used so far: the last report, plus an estimate of what has come since.
#[derive(Default)]
pub(super) struct Meter {
    /// Until its size is estimated, which a reply that reports its usage at once makes needless.
    request: Option<Bytes>,
    last: Usage,
    is_exact: bool,
    since: TokenCounter,
    pub charges: Charges,
}

impl Meter {
    pub fn new(request_body: Bytes) -> Self {
        Self { request: Some(request_body), ..Self::default() }
    }

    /// Lets go of the request, which a long stream should not keep.
    pub fn estimate_prompt(&mut self) {
        if let Some(request) = self.request.take() {
            self.last.input = estimate_body_tokens(&request);
        }
    }

    pub fn output(&mut self, text: &str) {
        self.add(text.as_bytes(), Spelling::Plain);
    }

    pub fn escaped_output(&mut self, json: &[u8]) {
        self.add(json, Spelling::Json);
    }

    fn add(&mut self, text: &[u8], spelling: Spelling) {
        self.is_exact &= text.is_empty();
        self.since.add(text, spelling);
    }

    /// Says whether the report counts: some servers put zeros on every chunk but the last.
    pub fn report(&mut self, usage: Usage) -> bool {
        let counts = usage.total() > 0;
        if counts {
            (self.last, self.is_exact, self.since) = (usage, true, TokenCounter::default());
            self.request = None;
        }
        counts
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    pub fn usage(&self) -> Usage {
        let input = self.request.as_deref().map_or(self.last.input, estimate_body_tokens);
        Usage { input, output: self.last.output.saturating_add(self.since.tokens()), ..self.last }
    }
}
