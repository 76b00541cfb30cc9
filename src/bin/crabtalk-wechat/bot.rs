//! WeChat as a [`Platform`]: private chats only, with no edits and no buttons.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use crabtalk::channel::{
    self, Backoff, Batch, Button, Chat, File, MessageId, Platform, Settings, Text,
};
use crabtalk::paths::{self, Home};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::error::Elapsed;

use crate::api::{Api, CALL_TIMEOUT, POLL_TIMEOUT, Refusal};
use crate::{media, update};

const LIMIT: usize = 4000;
const LOGIN_EXPIRED: i64 = -14;
const ATTEMPTS: usize = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct WeChat {
    api: Api,
    /// Where CrabTalk 0.0.18 stopped reading.
    inherited_cursor: String,
    typing_tickets: Mutex<HashMap<String, String>>,
}

impl WeChat {
    pub fn new(settings: &Settings, home: &Home) -> Result<Self> {
        let inherited_cursor =
            paths::read_text(&home.run().join("wechat_sync.json")).unwrap_or_default();
        Ok(Self { api: Api::new(settings)?, inherited_cursor, typing_tickets: Mutex::default() })
    }

    async fn typing_ticket(&self, chat: &Chat) -> Result<String> {
        if let Some(ticket) = self.typing_tickets.lock().get(&chat.sender) {
            return Ok(ticket.clone());
        }
        let body = json!({"ilink_user_id": chat.sender, "context_token": chat.reply_token});
        let config = self.api.post("getconfig", body, CALL_TIMEOUT).await?;
        let ticket = config["typing_ticket"].as_str().context("WeChat gave no typing ticket")?;
        self.typing_tickets.lock().insert(chat.sender.clone(), ticket.to_owned());
        Ok(ticket.to_owned())
    }
}

impl Platform for WeChat {
    const NAME: &str = "wechat";
    const SENDERS: &str = "*@im.wechat";
    const HAS_BUTTONS: bool = false;

    /// WeChat shows Markdown as it is written.
    type Page = String;

    /// A cursor is good only for the login that it came from.
    fn account(&self) -> String {
        format!("{:08x}", crc32fast::hash(self.api.token.as_bytes()))
    }

    fn private_chat(user: &str) -> String {
        user.to_owned()
    }

    fn edit_interval(_: &Chat) -> Option<Duration> {
        None
    }

    fn paginate((Text::Markdown(text) | Text::Plain(text)): Text<'_>) -> Vec<String> {
        let ranges = channel::split(text, |range| channel::utf16_len(&text[range]) <= LIMIT);
        ranges
            .into_iter()
            .map(|range| text[range].to_owned())
            .filter(|page| !page.trim().is_empty())
            .collect()
    }

    async fn receive(&self, cursor: Option<&str>) -> Batch {
        let mut cursor = cursor.unwrap_or(self.inherited_cursor.trim());
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        let reply = loop {
            match self
                .api
                .post("getupdates", json!({ "get_updates_buf": cursor }), POLL_TIMEOUT)
                .await
            {
                Ok(reply) => break reply,
                Err(error) if error.is::<Elapsed>() => break Value::Null,
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|refusal: &Refusal| refusal.code == LOGIN_EXPIRED) =>
                {
                    cursor = "";
                    backoff
                        .after(
                            "the session has expired; if this lasts, run `crabtalk wechat login`"
                                .into(),
                        )
                        .await;
                }
                Err(error) => backoff.after(format!("{error:#}")).await,
            }
        };
        let next = reply["get_updates_buf"].as_str().filter(|next| !next.is_empty());
        let updates =
            reply["msgs"].as_array().into_iter().flatten().filter_map(update::translate).collect();
        Batch { updates, cursor: Some(next.unwrap_or(cursor).to_owned()) }
    }

    async fn post(
        &self,
        chat: &Chat,
        _: Option<MessageId>,
        page: &String,
        _: &[Button],
    ) -> Result<MessageId> {
        const FROM_BOT: u8 = 2;
        const FINISHED: u8 = 2;
        // The id is the same in every attempt, so that the server can tell a repeat.
        let body = json!({"msg": {
            "from_user_id": "",
            "to_user_id": chat.sender,
            "client_id": format!("crabtalk-{:032x}", fastrand::u128(..)),
            "context_token": chat.reply_token.as_deref().context("WeChat lets a bot write only after the user has")?,
            "message_type": FROM_BOT,
            "message_state": FINISHED,
            "item_list": [{"type": 1, "text_item": {"text": page}}],
        }});
        let (mut backoff, mut failures) = (Backoff::up_to(LONGEST_PAUSE), 0);
        loop {
            match self.api.post("sendmessage", body.clone(), CALL_TIMEOUT).await {
                Err(error) if !error.is::<Refusal>() && failures < ATTEMPTS => {
                    backoff.after(format!("{error:#}")).await
                }
                outcome => return outcome.map(|_| MessageId::default()),
            }
            failures += 1;
        }
    }

    async fn typing(&self, chat: &Chat, active: bool) -> Result<()> {
        let (ticket, status) = (self.typing_ticket(chat).await?, if active { 1 } else { 2 });
        let body = json!({"ilink_user_id": chat.sender, "typing_ticket": ticket, "status": status});
        let outcome = self.api.post("sendtyping", body, CALL_TIMEOUT).await;
        if outcome.is_err() {
            self.typing_tickets.lock().remove(&chat.sender);
        }
        outcome.map(drop)
    }

    async fn download(&self, file: &File) -> Result<Vec<u8>> {
        media::download(&self.api.http, file).await
    }
}
