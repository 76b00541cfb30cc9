//! Delivers the results of scheduled jobs. The daemon keeps each until it is acknowledged here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::bridge::Bridge;
use super::{Backoff, Platform, Text};
use crate::protocol::{Request, Response, wire};

const RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

pub async fn deliver<P: Platform>(bridge: Arc<Bridge<P>>) {
    let mut backoff = Backoff::up_to(Duration::from_secs(3));
    loop {
        if let Err(error) = follow(&bridge).await {
            backoff.after(format!("{error:#}")).await;
        }
    }
}

/// Returns when it is time to ask again for results that could not be delivered.
async fn follow<P: Platform>(bridge: &Bridge<P>) -> Result<()> {
    let mut client = bridge.connect().await;
    let filter = wire::DrainOutboxMsg { sender: P::SENDERS.into(), follow: true, unowned: true };
    client.send(Request::DrainOutbox(filter)).await?;
    let mut undelivered = false;
    loop {
        let response = tokio::select! {
            response = client.receive() => response?,
            _ = timeout(RETRY_AFTER, bridge.activity.notified()), if undelivered => return Ok(()),
        };
        let Response::Outbox(outbox) = response else { continue };
        for item in outbox.items {
            match send(bridge, &item).await {
                Ok(()) => acknowledge(bridge, item.id).await,
                Err(error) => {
                    tracing::warn!("a result of job {} stays undelivered: {error:#}", item.cron);
                    undelivered = true;
                }
            }
        }
    }
}

async fn send<P: Platform>(bridge: &Bridge<P>, item: &wire::OutboxItem) -> Result<()> {
    let chat = bridge.store.chat(&recipient(bridge, &item.sender)?);
    bridge.send(&chat, Text::Markdown(&item.content)).await?;
    if !item.error.is_empty() {
        bridge
            .send(
                &chat,
                Text::Plain(&format!("Scheduled job {} failed: {}", item.cron, item.error)),
            )
            .await?;
    }
    Ok(())
}

/// A job that belongs to no chat reports to the owner.
fn recipient<P: Platform>(bridge: &Bridge<P>, sender: &str) -> Result<String> {
    let allowed = bridge.settings.lock().allowed_users.clone();
    let mark = P::SENDERS.trim_matches('*');
    if !sender.starts_with(mark) && !sender.ends_with(mark) {
        return allowed
            .first()
            .map(|owner| P::private_chat(owner))
            .context("the bot has no owner yet");
    }
    let last_user =
        bridge.store.read(|state| state.chats.get(sender).map(|chat| chat.user.clone()));
    let admitted = allowed
        .iter()
        .any(|user| P::private_chat(user) == sender || last_user.as_ref() == Some(user));
    admitted.then(|| sender.to_owned()).with_context(|| format!("{sender} is not in allowed_users"))
}

/// Keeps trying while the daemon is away or cannot write, as it would offer the result again.
async fn acknowledge<P: Platform>(bridge: &Bridge<P>, id: u64) {
    let mut backoff = Backoff::up_to(Duration::from_secs(3));
    while let Err(error) =
        bridge.request(Request::AckOutbox(wire::AckOutboxMsg { ids: vec![id] })).await
    {
        backoff.after(error.to_string()).await;
    }
}
