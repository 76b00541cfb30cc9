//! One turn: hands a prompt to the daemon and shows what comes back.
//!
//! Reading and showing run side by side over a [`Feed`], so a rate-limited chat never slows the
//! daemon, and catches up in one edit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::conversation::Conversation;
use super::reply::Reply;
use super::{Backoff, Platform};
use crate::protocol::client::Client;
use crate::protocol::{Event, Request, wire};

/// How long the daemon may be away before the user hears of it. A restart takes less.
const QUIET_WAIT: Duration = Duration::from_secs(5);
const TYPING_INTERVAL: Duration = Duration::from_secs(4);
/// An answer that is complete this soon is sent whole, with no edits.
const FIRST_DRAFT: Duration = Duration::from_millis(400);

/// The turn so far. Only the last part can still grow.
type Feed = watch::Receiver<Vec<Part>>;

#[derive(Clone)]
enum Part {
    Text(String),
    Notice(String),
    Ask(wire::AskUserEvent),
    /// Tools start, so the text before them is complete.
    Pause,
    /// The tools have ended, or the turn has: nothing waits for an answer any more.
    Settled,
}

impl<P: Platform> Conversation<P> {
    pub async fn take_turn(
        &self,
        serial: u64,
        request: wire::StreamMsg,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Some((client, session)) = self.begin(request, stop).await? else { return Ok(()) };
        self.bridge.store.update_chat(&self.sender, |chat| {
            chat.inbox.remove(&serial);
            chat.fresh = false;
        });
        let (parts, feed) = watch::channel(Vec::new());
        let asking = AtomicBool::new(false);
        let both = async {
            tokio::join!(self.read(client, session, parts, stop), self.show(feed, session, &asking))
        };
        let (end, shown) = tokio::select! {
            biased;
            outcome = both => outcome,
            never = self.keep_typing(&asking) => match never {},
        };
        let _ = self.bridge.platform.typing(&self.chat(), false).await;
        if stop.is_cancelled() {
            return Ok(());
        }
        let end = end.context("the daemon stopped before it finished this answer; ask again")?;
        ensure!(end.error.is_empty(), "{}", end.error);
        if !shown.context("the answer could not be delivered")? {
            self.tell("The agent finished without saying anything.").await;
        }
        Ok(())
    }

    /// Offers the prompt until a daemon has stored it. `None` if it is stopped while there is none.
    async fn begin(
        &self,
        request: wire::StreamMsg,
        stop: &CancellationToken,
    ) -> Result<Option<(Client, u64)>> {
        let mut backoff = Backoff::up_to(Duration::from_secs(3));
        loop {
            let Some(mut client) = stop.run_until_cancelled(self.wait_for_daemon()).await else {
                return Ok(None);
            };
            let first = async {
                client.send(Request::Stream(request.clone())).await?;
                client.event().await
            };
            match first.await {
                Ok(Event::Start(start)) => return Ok(Some((client, start.session))),
                Ok(Event::End(end)) => bail!(end.error),
                Ok(_) => bail!("the daemon did not start the turn"),
                Err(error) if error.is::<wire::ErrorMsg>() => return Err(error),
                Err(error) => backoff.after(format!("{error:#}")).await,
            }
        }
    }

    async fn wait_for_daemon(&self) -> Client {
        if let Ok(client) = timeout(QUIET_WAIT, self.bridge.connect()).await {
            return client;
        }
        self.tell("The daemon is not running. Your message will be answered when it is back.")
            .await;
        self.bridge.connect().await
    }

    async fn read(
        &self,
        mut client: Client,
        session: u64,
        parts: watch::Sender<Vec<Part>>,
        stop: &CancellationToken,
    ) -> Result<wire::StreamEnd> {
        let events = async {
            loop {
                match client.event().await? {
                    Event::End(end) => return Ok(end),
                    event => parts.send_modify(|parts| append(parts, event)),
                }
            }
        };
        let cancel = async {
            stop.cancelled().await;
            if let Err(error) =
                self.bridge.request(Request::Cancel(wire::CancelMsg { session })).await
            {
                tracing::warn!("cannot stop session {session}: {error:#}");
            }
            std::future::pending().await
        };
        let end = tokio::select! { end = events => end, never = cancel => never };
        parts.send_modify(|parts| parts.push(Part::Settled));
        end
    }

    /// Returns whether the user saw anything.
    async fn show(&self, mut feed: Feed, session: u64, asking: &AtomicBool) -> Result<bool> {
        let (mut index, mut shown) = (0, false);
        loop {
            let part =
                feed.wait_for(|parts| parts.len() > index).await.map(|parts| parts[index].clone());
            match part {
                Err(_) => return Ok(shown),
                Ok(Part::Text(_)) => shown |= self.show_text(&mut feed, index).await?,
                Ok(Part::Notice(notice)) => self.tell(&notice).await,
                Ok(Part::Ask(ask)) => {
                    let settled = |parts: &Vec<Part>| {
                        parts[index..].iter().any(|part| matches!(part, Part::Settled))
                    };
                    asking.store(true, Ordering::Relaxed);
                    self.ask(session, &ask, async { drop(feed.wait_for(settled).await) }).await?;
                    asking.store(false, Ordering::Relaxed);
                    shown = true;
                }
                Ok(Part::Pause | Part::Settled) => {}
            }
            index += 1;
        }
    }

    async fn show_text(&self, feed: &mut Feed, index: usize) -> Result<bool> {
        let mut reply = Reply::new(&self.bridge.platform, self.chat());
        let complete = move |parts: &Vec<Part>| parts.len() > index + 1;
        let text = |feed: &Feed| match &feed.borrow()[index] {
            Part::Text(text) => text.clone(),
            _ => String::new(),
        };
        if let Some(interval) = P::edit_interval(&self.chat()) {
            let mut pause = FIRST_DRAFT;
            while timeout(pause, feed.wait_for(complete)).await.is_err() {
                if let Err(error) = reply.show(&text(feed)).await {
                    tracing::debug!("a draft was not delivered: {error:#}");
                }
                pause = interval;
            }
        }
        drop(feed.wait_for(complete).await);
        reply.show(&text(feed)).await
    }

    async fn keep_typing(&self, asking: &AtomicBool) -> std::convert::Infallible {
        loop {
            if !asking.load(Ordering::Relaxed)
                && let Err(error) = self.bridge.platform.typing(&self.chat(), true).await
            {
                tracing::debug!("cannot show typing: {error:#}");
            }
            sleep(TYPING_INTERVAL).await;
        }
    }
}

fn append(parts: &mut Vec<Part>, event: Event) {
    match (event, parts.last_mut()) {
        (Event::Chunk(chunk), Some(Part::Text(text))) => text.push_str(&chunk.content),
        (Event::Chunk(chunk), _) => parts.push(Part::Text(chunk.content)),
        (Event::Notice(notice), _) => parts.push(Part::Notice(notice.content)),
        (Event::AskUser(ask), _) => parts.push(Part::Ask(ask)),
        (Event::ToolStart(_), _) => parts.push(Part::Pause),
        (Event::ToolsComplete(_), _) => parts.push(Part::Settled),
        _ => {}
    }
}
