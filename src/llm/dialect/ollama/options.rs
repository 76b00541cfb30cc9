//! The settings of an Ollama request: `options`, `think`, `format` and `keep_alive`.

use std::time::Duration;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use crate::chat::{Fault, LocalOptions, OutputFormat, Reasoning, Request, Sampling};
use crate::llm::dialect::JsonBody;
use crate::llm::dialect::effort::parse_effort;
use crate::llm::dialect::json::TextOr;

/// Clients write whole numbers as decimals too. The rest, such as `num_thread`, is the config's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    num_predict: Option<f64>,
    num_ctx: Option<f64>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    top_k: Option<f64>,
    min_p: Option<f64>,
    seed: Option<f64>,
    repeat_penalty: Option<f64>,
    repeat_last_n: Option<f64>,
    frequency_penalty: Option<f64>,
    presence_penalty: Option<f64>,
    stop: TextOr<String>,
}

/// Seconds, or a text such as `1h30m`. A negative one is for ever.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct KeepAlive(pub Duration);

impl Options {
    pub fn of(body: &JsonBody) -> Result<Self, Fault> {
        Ok(body.get("options")?.unwrap_or_default())
    }

    pub fn cap(&self) -> Option<i64> {
        self.num_predict.map(|cap| cap as i64).filter(|cap| *cap > 0)
    }

    pub fn window(&self) -> Option<u32> {
        self.num_ctx.map(|size| size as u32).filter(|size| *size > 0)
    }
}

/// A request that has all but its messages and tools.
pub fn settings(body: &JsonBody) -> Result<Request, Fault> {
    let options = Options::of(body)?;
    let context_window = options.window();
    Ok(Request {
        sampling: Sampling {
            temperature: options.temperature,
            top_p: options.top_p,
            top_k: options.top_k.map(|k| k as u32),
            min_p: options.min_p,
            frequency_penalty: options.frequency_penalty,
            presence_penalty: options.presence_penalty,
            seed: options.seed.map(|seed| seed as i64).filter(|seed| *seed >= 0),
        },
        stop: options.stop.into_list(),
        reasoning: match body.get("think")? {
            None => None,
            Some(Value::Bool(on)) => Some(if on { Reasoning::Adaptive } else { Reasoning::Off }),
            Some(Value::String(word)) => Some(parse_effort(&word)?),
            Some(_) => return Err(Fault::invalid("`think` must be true, false or an effort")),
        },
        output: match body.get("format")? {
            None => OutputFormat::Text,
            Some(Value::String(word)) if word.is_empty() => OutputFormat::Text,
            Some(Value::String(word)) if word == "json" => OutputFormat::JsonObject,
            Some(schema @ Value::Object(_)) => {
                OutputFormat::JsonSchema { name: "output".into(), schema, strict: true }
            }
            Some(_) => return Err(Fault::invalid("`format` must be \"json\" or a JSON schema")),
        },
        local: LocalOptions {
            context_window,
            keep_alive: body.get::<KeepAlive>("keep_alive")?.map(|it| it.0),
            repeat_penalty: options.repeat_penalty,
            repeat_last_n: options.repeat_last_n.map(|count| count as i32),
            ..LocalOptions::default()
        },
        ..Request::default()
    })
}

impl TryFrom<Value> for KeepAlive {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let spelt = |text: &str| Some(text.parse::<SignedDuration>().ok()?.as_secs_f64());
        let seconds = match &value {
            Value::String(text) => text.trim().parse().ok().or_else(|| spelt(text.trim())),
            other => other.as_f64(),
        };
        let seconds = seconds.ok_or("it must be seconds, or a duration such as \"10m\"")?;
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}
