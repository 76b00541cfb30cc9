//! How much a call for embeddings, images or sound asks for, and how much its reply says it took.

use http::HeaderValue;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use super::ledger::{Demand, Progress};
use crate::chat::{Fault, Units};
use crate::llm::dialect;
use crate::llm::dialect::sse::{Frame, Framer};
use crate::llm::provider::Endpoint;

/// 64 kbit/s, for a recording whose length the provider does not state.
const BYTES_PER_SECOND: usize = 8000;
/// More than any provider makes at once. A client that hangs up is billed for all that it asked for.
const MAX_IMAGES: u32 = 32;

pub fn demand(endpoint: Endpoint, body: &[u8]) -> Result<Demand, Fault> {
    #[derive(Deserialize)]
    struct Images {
        n: Option<u32>,
    }
    #[derive(Deserialize)]
    struct Speech {
        input: Option<String>,
    }
    #[derive(Deserialize)]
    struct Rerank {
        query: Box<RawValue>,
        documents: Vec<IgnoredAny>,
    }
    let (text_bytes, units) = match endpoint {
        // The query is read once with each document.
        Endpoint::Rerank => {
            let Rerank { query, documents } = read(body)?;
            let queries = query.get().len().saturating_mul(documents.len());
            return Ok(Demand::reading(body.len().saturating_add(queries)));
        }
        Endpoint::Images => {
            let count = read::<Images>(body)?.n.unwrap_or(1).max(1);
            if count > MAX_IMAGES {
                return Err(Fault::invalid(format!("`n` may be at most {MAX_IMAGES} images")));
            }
            (body.len(), Units::Images(count.into()))
        }
        Endpoint::Speech => {
            let input = read::<Speech>(body)?.input;
            let characters = input.map_or(body.len(), |text| text.chars().count());
            (body.len(), Units::Characters(characters as u64))
        }
        Endpoint::Transcriptions => {
            (0, Units::Seconds(body.len().div_ceil(BYTES_PER_SECOND) as u64))
        }
        _ => return Ok(Demand::reading(body.len())),
    };
    Ok(Demand { units: Some(units), ..Demand::reading(text_bytes) })
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Fault> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body))
        .map_err(|error| Fault::invalid(format!("invalid request: {error}")))
}

pub fn of_reply(endpoint: Endpoint, json: &[u8]) -> Progress {
    let mut progress = Progress::default();
    read_counts(endpoint, json, &mut progress);
    progress
}

/// Takes whatever counts a JSON reply, or one event of a stream, holds.
fn read_counts(endpoint: Endpoint, json: &[u8], progress: &mut Progress) {
    #[derive(Deserialize)]
    struct Images {
        data: Vec<IgnoredAny>,
    }
    #[derive(Deserialize)]
    struct Transcription {
        duration: Option<f64>,
        usage: Option<Heard>,
    }
    #[derive(Deserialize)]
    struct Heard {
        seconds: Option<f64>,
    }
    if let Some(usage) = dialect::sniff_usage(json) {
        progress.usage = usage;
    }
    let units = match endpoint {
        Endpoint::Images => read(json).ok().map(|Images { data }| Units::Images(data.len() as u64)),
        Endpoint::Transcriptions => {
            read(json).ok().and_then(|Transcription { duration, usage }| {
                let seconds = usage.and_then(|usage| usage.seconds).or(duration)?;
                Some(Units::Seconds(seconds.ceil() as u64))
            })
        }
        _ => None,
    };
    progress.units = units.or(progress.units);
}

/// Finds the counts in a reply that is passed on as it comes.
pub struct StreamMeter {
    endpoint: Endpoint,
    /// Present if the reply is a stream of events.
    framer: Option<Framer>,
    progress: Progress,
}

impl StreamMeter {
    pub fn new(endpoint: Endpoint, content_type: &HeaderValue) -> Self {
        let has_events = content_type.as_bytes().starts_with(b"text/event-stream");
        let progress = Progress { has_output: true, ..Progress::default() };
        Self { endpoint, framer: has_events.then(Framer::default), progress }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    pub fn read(&mut self, bytes: &[u8]) {
        let Some(framer) = &mut self.framer else { return };
        let fed = framer.feed(bytes, |frame| {
            if let Some(frame) = Frame::parse(frame) {
                read_counts(self.endpoint, &frame.data, &mut self.progress);
            }
            Ok(())
        });
        // An event too large to hold still reaches the client, but is not read.
        if fed.is_err() {
            framer.take_rest();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absurd_number_of_images_is_refused_before_it_can_be_billed() {
        assert!(demand(Endpoint::Images, br#"{"n": 32}"#).is_ok());
        let refusal = demand(Endpoint::Images, br#"{"n": 4000000000}"#).err().unwrap();
        assert!(refusal.message.contains("at most 32"));
    }
}
