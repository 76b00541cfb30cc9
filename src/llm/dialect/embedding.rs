//! Embeddings for clients of Ollama's and Google's formats, from a provider of either OpenAI's or
//! Google's.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{self, OneOr, TextOr};
use super::ollama::{KeepAlive, Options};
use super::{JsonBody, openai};
use crate::chat::{Fault, LocalOptions, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EmbeddingFormat {
    Ollama,
    /// Ollama's older route, for one text.
    OllamaSingle,
    Gemini,
    GeminiBatch,
}

pub struct EmbeddingRequest {
    format: EmbeddingFormat,
    pub model: String,
    inputs: Vec<Input>,
    dimensions: Option<u32>,
    /// Whether a local model cuts a text that is too long, rather than refusing it.
    truncates: bool,
    pub local: LocalOptions,
}

/// Only Google's models read a task and a title.
#[derive(Default)]
struct Input {
    text: String,
    task: Option<String>,
    title: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GoogleRequest {
    content: GoogleContent,
    #[serde(alias = "task_type")]
    task_type: Option<String>,
    title: Option<String>,
    #[serde(alias = "output_dimensionality")]
    output_dimensionality: Option<u32>,
}

#[derive(Deserialize)]
struct GoogleContent {
    parts: OneOr<GooglePart>,
}

#[derive(Deserialize)]
struct GooglePart {
    text: String,
}

impl EmbeddingRequest {
    /// `model` is the one that the request's path names, if it does.
    pub fn parse(
        format: EmbeddingFormat,
        model: Option<&str>,
        bytes: Bytes,
    ) -> Result<Self, Fault> {
        let body = JsonBody::parse_for(bytes, model)?;
        body.check_value_count()?;
        match format {
            EmbeddingFormat::Ollama => Self::from_ollama(format, &body, "input"),
            EmbeddingFormat::OllamaSingle => Self::from_ollama(format, &body, "prompt"),
            EmbeddingFormat::Gemini => {
                Self::from_gemini(format, &body, vec![json::read_request(body.bytes())?])
            }
            EmbeddingFormat::GeminiBatch => {
                Self::from_gemini(format, &body, body.get("requests")?.unwrap_or_default())
            }
        }
    }

    fn from_ollama(format: EmbeddingFormat, body: &JsonBody, key: &str) -> Result<Self, Fault> {
        let texts = body.get::<TextOr<String>>(key)?.filter(|_| body.uses(key)).unwrap_or_default();
        let keep_alive = body.get::<KeepAlive>("keep_alive")?.map(|it| it.0);
        let context_window = Options::of(body)?.window();
        let input = |text| Input { text, ..Input::default() };
        Ok(Self {
            format,
            model: body.model().to_owned(),
            inputs: texts.into_list().into_iter().map(input).collect(),
            dimensions: body.get::<u32>("dimensions")?.filter(|count| *count > 0),
            truncates: body.get("truncate")?.unwrap_or(true),
            local: LocalOptions { context_window, keep_alive, ..LocalOptions::default() },
        })
    }

    fn from_gemini(
        format: EmbeddingFormat,
        body: &JsonBody,
        requests: Vec<GoogleRequest>,
    ) -> Result<Self, Fault> {
        let first = requests.first().ok_or_else(|| Fault::invalid("`requests` is empty"))?;
        let dimensions = first.output_dimensionality;
        if requests.iter().any(|request| request.output_dimensionality != dimensions) {
            return Err(Fault::invalid("all `requests` must have one `outputDimensionality`"));
        }
        let input = |request: GoogleRequest| {
            let texts = Vec::from_iter(request.content.parts.0.into_iter().map(|part| part.text));
            Input { text: texts.join("\n"), task: request.task_type, title: request.title }
        };
        let (model, inputs) = (body.model().to_owned(), requests.into_iter().map(input).collect());
        Ok(Self {
            format,
            model,
            inputs,
            dimensions,
            truncates: true,
            local: LocalOptions::default(),
        })
    }

    /// Ollama's way to ask only that the model be loaded.
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let size = |input: &Input| input.text.len() + input.title.as_ref().map_or(0, String::len);
        self.inputs.iter().map(size).sum()
    }

    /// `is_local` adds what only our own engine reads.
    pub fn for_openai(&self, model: &str, is_local: bool) -> Bytes {
        json::document(|root| {
            root.put("model", model).maybe("dimensions", self.dimensions);
            root.maybe("truncate", is_local.then_some(self.truncates));
            root.maybe("num_ctx", self.local.context_window.filter(|_| is_local));
            let mut texts = root.array("input");
            self.inputs.iter().for_each(|input| texts.push(&input.text));
        })
    }

    pub fn for_google(&self, model: &str) -> Bytes {
        let model = format!("models/{}", model.trim_start_matches("models/"));
        json::document(|root| {
            let mut requests = root.array("requests");
            for Input { text, task, title } in &self.inputs {
                let mut request = requests.object();
                request.put("model", &model).maybe("outputDimensionality", self.dimensions);
                request.maybe("taskType", task.as_ref()).maybe("title", title.as_ref());
                request.object("content").array("parts").object().put("text", text);
            }
        })
    }

    /// The client's reply, from a provider's to either body. The numbers are copied as they stand.
    pub fn reply(&self, provided: &[u8], took: Duration) -> Result<Bytes, Fault> {
        #[derive(Deserialize)]
        struct Reply<'a> {
            #[serde(borrow, alias = "embeddings")]
            data: Vec<Item<'a>>,
            usage: Option<openai::Counts>,
        }
        #[derive(Deserialize)]
        struct Item<'a> {
            #[serde(default)]
            index: usize,
            #[serde(borrow, alias = "values")]
            embedding: &'a RawValue,
        }
        let Reply { mut data, usage } = json::read_reply(provided)?;
        data.retain(|item| item.embedding.get().starts_with('['));
        let (given, asked) = (data.len(), self.inputs.len());
        if given != asked {
            let message = format!("the provider gave {given} vectors for {asked} texts");
            return Err(Fault::upstream(message));
        }
        data.sort_by_key(|item| item.index);
        let vectors = Vec::from_iter(data.into_iter().map(|item| item.embedding));
        Ok(self.write(&vectors, usage.map_or(0, |counts| Usage::from(counts).total()), took))
    }

    pub fn write(&self, vectors: &[&RawValue], tokens: u64, took: Duration) -> Bytes {
        let first = vectors.first().map_or("[]", |vector| vector.get());
        json::document(|root| match self.format {
            EmbeddingFormat::Ollama => {
                root.put("model", &self.model).put("embeddings", vectors);
                root.put("total_duration", took.as_nanos()).put("load_duration", 0);
                root.put("prompt_eval_count", tokens);
            }
            EmbeddingFormat::OllamaSingle => _ = root.raw("embedding", first),
            EmbeddingFormat::Gemini => _ = root.object("embedding").raw("values", first),
            EmbeddingFormat::GeminiBatch => {
                let mut list = root.array("embeddings");
                vectors.iter().for_each(|vector| _ = list.object().put("values", vector));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_model_is_told_the_window() {
        let body = r#"{"model": "m", "input": "a", "options": {"num_ctx": 8192}}"#;
        let request = EmbeddingRequest::parse(EmbeddingFormat::Ollama, None, body.into()).unwrap();
        let local = r#"{"model":"m","truncate":true,"num_ctx":8192,"input":["a"]}"#;
        assert_eq!(request.for_openai("m", true), local);
        assert_eq!(request.for_openai("m", false), r#"{"model":"m","input":["a"]}"#);
    }
}
