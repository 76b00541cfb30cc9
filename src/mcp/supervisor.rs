//! The task that keeps one server connected: start, list, watch, back off, start again.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::Tool;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::connection::{Connection, Link};
use super::failure::Failure;
use super::known::KnownTools;
use super::status::{Signals, Snapshot};
use super::{RemoteTool, Spec, State, Status, oauth};
use crate::paths::Home;

const FIRST_DELAY: Duration = Duration::from_millis(500);
/// After this many, a server is tried only when it is wanted, so an idle daemon stays idle.
const TIMED_RETRIES: u32 = 6;
/// The least time between two tries of a server that has used up its timed retries.
const RETRY_COOLDOWN: Duration = Duration::from_secs(30);
/// A server that stays up this long starts its back-off afresh.
const STABLE_AFTER: Duration = Duration::from_secs(60);
/// The pause after a listing, so that a server cannot keep us listing without end.
const RELIST_GAP: Duration = Duration::from_millis(100);

pub struct Supervisor {
    pub home: Home,
    pub spec: Arc<Spec>,
    pub publisher: watch::Sender<Snapshot>,
    pub signals: Arc<Signals>,
}

impl Supervisor {
    pub async fn run(self) {
        let (name, stop) = (self.spec.name(), &self.signals.stop);
        let mut known = match self.spec.is_lent {
            true => KnownTools::default(),
            false => KnownTools::load(&self.home, name).await,
        };
        self.publisher
            .send_modify(|now| now.tools = RemoteTool::adapt_all(name, known.tools()).into());
        let mut failures = 0;
        while !stop.is_cancelled() {
            let mut link = Link::default();
            let began = Instant::now();
            let failure = stop.run_until_cancelled(self.serve(&mut link, &mut known)).await;
            let Some(failure) = failure else { return link.close().await };

            let was_stable =
                self.publisher.borrow().state == State::Ready && began.elapsed() >= STABLE_AFTER;
            failures = if was_stable { 0 } else { failures };
            oauth::note_missed_scopes(&self.home, name, &failure).await;
            let (state, error) = (failure.state(), link.explain(&failure, name).await);
            let logged = if self.spec.is_lent { "see its settings in the editor" } else { &error };
            tracing::warn!("MCP server {name:?} is down: {logged}");
            self.publisher
                .send_modify(|now| (now.state, now.error, now.peer) = (state, Some(error), None));
            link.close().await;

            stop.run_until_cancelled(self.next_try(state, failures)).await;
            failures += 1;
            self.publisher.send_modify(|now| now.state = State::Starting);
        }
    }

    /// Connects, and returns when the connection is lost.
    async fn serve(&self, link: &mut Link, known: &mut KnownTools) -> Failure {
        let (connection, tools) = match link.open(&self.home, &self.spec, &self.signals).await {
            Ok(opened) => opened,
            Err(failure) => return failure,
        };
        tracing::info!("MCP server {:?} is ready with {} tools", self.spec.name(), tools.len());
        self.publish(&connection, tools, known).await;
        let follow = async {
            loop {
                self.signals.relist.notified().await;
                match connection.tools(self.spec.startup_timeout()).await {
                    Ok(tools) => self.publish(&connection, tools, known).await,
                    Err(Failure::Request(why)) => {
                        tracing::warn!(
                            "MCP server {:?} keeps its old tools: {why}",
                            self.spec.name()
                        );
                    }
                    Err(lost) => return lost,
                }
                sleep(RELIST_GAP).await;
            }
        };
        tokio::select! {
            lost = follow => lost,
            () = link.ended() => Failure::Closed,
        }
    }

    async fn publish(&self, connection: &Connection, listed: Vec<Tool>, known: &mut KnownTools) {
        let tools = RemoteTool::adapt_all(self.spec.name(), &listed).into();
        known.replace(listed).await;
        let peer = Some(connection.peer.clone());
        self.publisher.send_replace(Snapshot { state: State::Ready, error: None, tools, peer });
    }

    async fn next_try(&self, state: State, failures: u32) {
        if !self.spec.settings.auto_restart {
            return pending().await;
        }
        let unprompted = async {
            if state == State::Failed && failures < TIMED_RETRIES {
                return sleep(FIRST_DELAY * 2_u32.pow(failures)).await;
            }
            let since = Instant::now();
            while since.elapsed() < RETRY_COOLDOWN {
                self.signals.wanted.notified().await;
            }
        };
        tokio::select! {
            () = unprompted => {}
            () = self.signals.retry.notified() => {}
        }
    }
}

pub async fn try_once(home: &Home, spec: Spec) -> Status {
    let mut link = Link::default();
    let status = match link.open(home, &spec, &Arc::default()).await {
        Ok((_, tools)) => Status::new(&spec, State::Ready, None, tools.len()),
        Err(failure) => {
            oauth::note_missed_scopes(home, spec.name(), &failure).await;
            let error = link.explain(&failure, spec.name()).await;
            Status::new(&spec, failure.state(), Some(error), 0)
        }
    };
    link.close().await;
    status
}
