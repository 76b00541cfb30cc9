//! Tencent's iLink bot API over HTTP.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crabtalk::channel::Settings;
use crabtalk::http::{Client, read_body};
use http::Method;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::{Value, json};

const DEFAULT_URL: &str = "https://ilinkai.weixin.qq.com";
const REPLY_LIMIT: usize = 16 << 20;
pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The server holds a long poll for 35 seconds.
pub const POLL_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Api {
    pub http: Client,
    pub url: String,
    pub token: String,
}

/// The server understood the request and said no.
#[derive(Debug, thiserror::Error)]
#[error("WeChat refused with code {code}: {message}")]
pub struct Refusal {
    pub code: i64,
    message: String,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            http: Client::new(),
            url: settings.url(DEFAULT_URL)?,
            token: settings.token.clone(),
        })
    }

    pub async fn get(&self, endpoint: &str, patience: Duration) -> Result<Value> {
        self.exchange(Method::GET, endpoint, String::new(), patience).await
    }

    pub async fn post(&self, endpoint: &str, mut body: Value, patience: Duration) -> Result<Value> {
        let version = env!("CARGO_PKG_VERSION");
        body["base_info"] =
            json!({"channel_version": version, "bot_agent": format!("CrabTalk/{version}")});
        self.exchange(Method::POST, endpoint, body.to_string(), patience).await
    }

    /// Running out of `patience` is an error that downcasts to [`tokio::time::error::Elapsed`].
    async fn exchange(
        &self,
        method: Method,
        endpoint: &str,
        body: String,
        patience: Duration,
    ) -> Result<Value> {
        let mut request = http::Request::builder()
            .uri(format!("{}/ilink/bot/{endpoint}", self.url))
            .header("iLink-App-Id", "bot")
            .header("iLink-App-ClientVersion", "1");
        if method == Method::POST {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .header("AuthorizationType", "ilink_bot_token")
                .header("X-WECHAT-UIN", STANDARD.encode(fastrand::u32(..).to_string()));
        }
        if !self.token.is_empty() {
            request = request.header(AUTHORIZATION, format!("Bearer {}", self.token));
        }
        let exchange = async {
            let (head, body) =
                self.http.send(request.method(method).body(body.into())?).await?.into_parts();
            ensure!(head.status.is_success(), "WeChat answered {}", head.status);
            read_body(body, REPLY_LIMIT).await
        };
        let body = tokio::time::timeout(patience, exchange)
            .await
            .context("WeChat did not answer in time")??;
        let reply: Value = match body.trim_ascii() {
            [] => Value::Null,
            body => serde_json::from_slice(body).context("WeChat's answer is not JSON")?,
        };
        match ["errcode", "ret"]
            .iter()
            .filter_map(|key| reply[key].as_i64())
            .find(|code| *code != 0)
        {
            Some(code) => {
                Err(Refusal { code, message: reply["errmsg"].as_str().unwrap_or_default().into() }
                    .into())
            }
            None => Ok(reply),
        }
    }
}
