//! Telegram as a [`Platform`].

use std::time::Duration;

use anyhow::{Context, Result};
use crabtalk::channel::{Backoff, Batch, Button, Chat, File, MessageId, Platform, Text};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Api, CALL_TIMEOUT, Failure};
use crate::html::{self, Page};
use crate::update::{self, Address, User};

const POLL: Duration = Duration::from_secs(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For what is not worth waiting for or trying twice.
const BRIEF: Duration = Duration::from_secs(5);
/// After a quiet week Telegram numbers updates afresh, and an old offset could skip them.
const OFFSET_LIFE_SECONDS: i64 = 6 * 24 * 60 * 60;

pub struct Telegram {
    api: Api,
    me: User,
}

impl Telegram {
    /// Waits for the network, and fails only for a token that Telegram refuses.
    pub async fn connect(api: Api) -> Result<Self> {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        let me = loop {
            match api.me().await {
                Ok(me) => break me,
                Err(Failure::BadToken) => return Err(Failure::BadToken.into()),
                Err(failure) => backoff.after(failure.to_string()).await,
            }
        };
        tracing::info!("connected as @{}", me.username.as_deref().unwrap_or_default());
        let menu = json!({"commands": [
            {"command": "new", "description": "Start a new conversation"},
            {"command": "stop", "description": "Stop the answer in progress"},
            {"command": "agent", "description": "List or switch agents"},
            {"command": "help", "description": "Show what this bot does"},
        ]});
        let _ = api.attempt::<Value>("setMyCommands", &menu, BRIEF).await;
        Ok(Self { api, me })
    }

    async fn poll(&self, offset: Option<i64>) -> Vec<Value> {
        let mut arguments =
            json!({"timeout": POLL.as_secs(), "allowed_updates": ["message", "callback_query"]});
        if let Some(offset) = offset {
            arguments["offset"] = offset.into();
        }
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            match self.api.attempt("getUpdates", &arguments, POLL + CALL_TIMEOUT).await {
                Ok(updates) => return updates,
                Err(Failure::RateLimited(pause)) => tokio::time::sleep(pause).await,
                Err(failure) => backoff.after(failure.to_string()).await,
            }
        }
    }
}

impl Platform for Telegram {
    const NAME: &str = "telegram";
    const SENDERS: &str = "tg:*";
    const HAS_BUTTONS: bool = true;

    type Page = Page;

    fn account(&self) -> String {
        self.me.id.to_string()
    }

    fn private_chat(user: &str) -> String {
        format!("tg:{user}")
    }

    /// Telegram allows about one message a second in a chat, and twenty a minute in a group.
    fn edit_interval(chat: &Chat) -> Option<Duration> {
        let is_group = Address::of(chat).is_some_and(|address| address.is_group());
        Some(Duration::from_millis(if is_group { 3500 } else { 1200 }))
    }

    fn paginate(text: Text<'_>) -> Vec<Page> {
        html::pages(text)
    }

    /// The cursor is `<offset>@<when it was reached>`.
    async fn receive(&self, cursor: Option<&str>) -> Batch {
        let offset = cursor.and_then(|cursor| {
            let (offset, reached) = cursor.split_once('@')?;
            let age = Timestamp::now().as_second().saturating_sub(reached.parse().ok()?);
            offset.parse().ok().filter(|_| age < OFFSET_LIFE_SECONDS)
        });
        let raw = self.poll(offset).await;
        for press in raw.iter().filter_map(|update| update["callback_query"].get("id")) {
            // Until this is sent, the button shows a spinner.
            let arguments = json!({ "callback_query_id": press });
            let _ = self.api.attempt::<Value>("answerCallbackQuery", &arguments, BRIEF).await;
        }
        let last = raw.iter().filter_map(|update| update["update_id"].as_i64()).max();
        let next =
            last.map(|last| format!("{}@{}", last.saturating_add(1), Timestamp::now().as_second()));
        Batch {
            updates: update::translate(raw, &self.me),
            cursor: next.or(cursor.map(str::to_owned)),
        }
    }

    async fn post(
        &self,
        chat: &Chat,
        replacing: Option<MessageId>,
        page: &Page,
        buttons: &[Button],
    ) -> Result<MessageId> {
        let mut arguments = Address::of(chat).context("not a Telegram chat")?.arguments();
        // A preview makes Telegram fetch whatever link the model writes.
        arguments["link_preview_options"] = json!({"is_disabled": true});
        if !buttons.is_empty() {
            let rows = buttons
                .iter()
                .map(|button| json!([{"text": button.label, "callback_data": button.data}]));
            arguments["reply_markup"] = json!({"inline_keyboard": rows.collect::<Value>()});
        }
        let mut method = "sendMessage";
        if let Some(MessageId(id)) = replacing {
            (method, arguments["message_id"]) = ("editMessageText", id.into());
        }
        let mut formatted = arguments.clone();
        (formatted["text"], formatted["parse_mode"]) = (page.html.as_str().into(), "HTML".into());
        arguments["text"] = page.plain.as_str().into();

        let unchanged = |reason: &str| reason.contains("message is not modified");
        let mut outcome = self.api.call::<Value>(method, &formatted).await;
        if matches!(&outcome, Err(Failure::Refused(reason)) if !unchanged(reason)) {
            outcome = self.api.call(method, &arguments).await;
        }
        let sent = match (outcome, replacing) {
            (Ok(_), Some(id)) => return Ok(id),
            (Err(Failure::Refused(reason)), Some(id)) if unchanged(&reason) => return Ok(id),
            // The user has deleted the draft.
            (Err(Failure::Refused(_)), Some(_)) => self.api.call("sendMessage", &arguments).await?,
            (outcome, _) => outcome?,
        };
        Ok(MessageId(sent["message_id"].as_i64().unwrap_or_default()))
    }

    /// Telegram takes the indicator away by itself when a message arrives.
    async fn typing(&self, chat: &Chat, active: bool) -> Result<()> {
        if active {
            let mut arguments = Address::of(chat).context("not a Telegram chat")?.arguments();
            arguments["action"] = "typing".into();
            self.api.attempt::<Value>("sendChatAction", &arguments, BRIEF).await?;
        }
        Ok(())
    }

    async fn download(&self, file: &File) -> Result<Vec<u8>> {
        self.api.download(&file.locator).await
    }
}
