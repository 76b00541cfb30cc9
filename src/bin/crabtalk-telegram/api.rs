//! The Bot API over HTTP. The token is part of every URL, so no error ever quotes one.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crabtalk::channel::{Backoff, MAX_ATTACHED, Settings};
use crabtalk::http::{Client, read_body};
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::update::User;

const DEFAULT_URL: &str = "https://api.telegram.org";
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const REPLY_LIMIT: usize = 16 << 20;
/// With pauses that double up to 30 seconds, these last about two minutes.
const ATTEMPTS: usize = 10;

pub struct Api {
    http: Client,
    url: String,
    token: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("Telegram does not know this token: get it again from https://t.me/BotFather")]
    BadToken,
    #[error(
        "another program is taking this bot's messages ({0}). That passes within a minute after a \
         restart; otherwise stop the other program, or delete the bot's webhook"
    )]
    Conflict(String),
    #[error("Telegram asks for a pause of {0:?}")]
    RateLimited(Duration),
    #[error("Telegram refused: {0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Deserialize)]
struct Envelope<T> {
    result: Option<T>,
    error_code: Option<u16>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    parameters: Value,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        let plain = settings.token.chars().all(|c| c.is_ascii_alphanumeric() || ":_-".contains(c));
        ensure!(plain, "that is not a bot token: one looks like 123456:ABC-def");
        Ok(Self {
            http: Client::new(),
            url: settings.url(DEFAULT_URL)?,
            token: settings.token.clone(),
        })
    }

    pub async fn me(&self) -> Result<User, Failure> {
        self.attempt("getMe", &json!({}), CALL_TIMEOUT).await
    }

    /// Calls a method, waiting as long as a rate limit says and retrying through an outage.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: &Value,
    ) -> Result<T, Failure> {
        let mut backoff = Backoff::up_to(Duration::from_secs(30));
        let mut failures = 0;
        loop {
            match self.attempt(method, arguments, CALL_TIMEOUT).await {
                Err(Failure::RateLimited(pause)) => sleep(pause).await,
                Err(Failure::Unavailable(trouble)) if failures < ATTEMPTS => {
                    failures += 1;
                    backoff.after(trouble).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn attempt<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: &Value,
        patience: Duration,
    ) -> Result<T, Failure> {
        let exchange = async {
            let request = http::Request::post(format!("{}/bot{}/{method}", self.url, self.token));
            let request = request
                .header(CONTENT_TYPE, "application/json")
                .body(arguments.to_string().into())?;
            let (head, body) = self.http.send(request).await?.into_parts();
            let body = read_body(body, REPLY_LIMIT).await?;
            let envelope = serde_json::from_slice::<Envelope<T>>(&body).ok();
            anyhow::Ok((
                head.status,
                envelope.with_context(|| {
                    format!("{method} got {} and no Bot API reply", head.status)
                })?,
            ))
        };
        let outcome =
            timeout(patience, exchange).await.context("Telegram did not answer in time").flatten();
        let (status, reply) =
            outcome.map_err(|error| Failure::Unavailable(self.redact(&format!("{error:#}"))))?;
        let description = self.redact(&reply.description);
        reply.result.ok_or_else(|| match reply.error_code.unwrap_or(status.as_u16()) {
            401 => Failure::BadToken,
            404 if method == "getMe" => Failure::BadToken,
            409 => Failure::Conflict(description),
            429 => Failure::RateLimited(Duration::from_secs(
                reply.parameters["retry_after"].as_u64().unwrap_or(5),
            )),
            500.. => Failure::Unavailable(format!("Telegram failed: {description}")),
            _ => Failure::Refused(description),
        })
    }

    pub async fn download(&self, file_id: &str) -> Result<Vec<u8>> {
        let file: Value = self.call("getFile", &json!({ "file_id": file_id })).await?;
        let path = file["file_path"].as_str().context("Telegram no longer has the file")?;
        let fetch = async {
            let url = format!("{}/file/bot{}/{path}", self.url, self.token);
            let (head, body) = self.http.get(&url, http::HeaderMap::new()).await?.into_parts();
            ensure!(head.status.is_success(), "Telegram answered {}", head.status);
            Ok(read_body(body, MAX_ATTACHED).await?.into())
        };
        timeout(DOWNLOAD_TIMEOUT, fetch).await.context("the download took too long")?
    }

    /// A proxy in between may echo the URL.
    fn redact(&self, text: &str) -> String {
        text.replace(&self.token, "<token>")
    }
}
