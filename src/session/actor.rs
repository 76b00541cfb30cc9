//! The actor that owns one conversation. Its turn runs beside it, so it always listens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::audience::{Audience, Everyone};
use super::budget::TurnBudget;
use super::command::{AfterCancel, Command, Parent, Reply};
use super::loaded::{Claim, Handle, Loaded};
use super::questions::Questions;
use super::runner::{Setting, keep_local};
use super::store::Store;
use super::undo::{self, Rewind, Rewound};
use super::{Error, Follow, Runner, Status, Submitted, Subscription, Target, queue};
use crate::blocking;
use crate::event::{Attendance, Ending, Event, Failure, Origin, PromptId, Report, Sink};
use crate::transcript::{Entry, Located, Log, OpenTurn, Prompt, SharedLog};
use crate::turn::{self, Stop};

const MAILBOX: usize = 8;
/// A session with nothing to do for this long leaves memory.
const LINGER: Duration = Duration::from_secs(60);
/// How soon a turn that the disk kept from starting is tried again.
const DISK_RETRY: Duration = Duration::from_secs(2);

/// What all actors share.
pub struct Shared {
    pub runner: Runner,
    pub store: Store,
    pub loaded: Loaded,
    pub everyone: Everyone,
    pub actors: TaskTracker,
    pub closing: CancellationToken,
}

struct Actor {
    shared: Arc<Shared>,
    place: Located,
    audience: Arc<Audience>,
    status: Arc<Mutex<Status>>,
    log: Option<SharedLog>,
    /// Whether the next start-up would look at this conversation.
    is_marked: bool,
    work: Option<Work>,
    title: Option<AbortOnDropHandle<String>>,
    compactions: VecDeque<Reply<String>>,
    /// Cancellations that wait for the work to end.
    cancellations: Vec<(AfterCancel, Reply<()>)>,
}

/// A turn, or a compaction, which has no report.
struct Work {
    task: JoinHandle<Option<Report>>,
    cancel: CancellationToken,
    was_cancelled: bool,
    questions: Option<Arc<Questions>>,
}

pub fn spawn(shared: &Arc<Shared>, place: Located) -> Handle {
    let (mailbox, commands) = mpsc::channel(MAILBOX);
    let audience = Audience::new(place.agent.clone(), place.id, shared.everyone.clone());
    let status = Arc::new(Mutex::new(Status {
        id: place.id,
        agent: place.agent.clone(),
        sender: place.sender.clone(),
        loaded_at: Instant::now(),
        is_busy: false,
        title: String::new(),
        messages: 0,
        budget: None,
    }));
    let actor = Actor {
        shared: shared.clone(),
        place,
        audience: audience.clone(),
        status: status.clone(),
        log: None,
        is_marked: false,
        work: None,
        title: None,
        compactions: VecDeque::new(),
        cancellations: Vec::new(),
    };
    shared.actors.spawn(actor.run(commands));
    Handle { mailbox, claim: Claim::default(), audience, status }
}

impl Actor {
    async fn run(mut self, mut commands: mpsc::Receiver<(Command, Claim)>) {
        let (closing, mut pause) = (self.shared.closing.clone(), LINGER);
        loop {
            let (is_free, mut leaves) = (self.work.is_none(), false);
            // The steps are boxed, so that an idle session holds no memory for them.
            tokio::select! {
                biased;
                done = finished(self.work.as_mut().map(|work| &mut work.task)) => {
                    Box::pin(self.finish(done)).await;
                }
                () = closing.cancelled(), if is_free => return self.unload().await,
                Some((command, claim)) = commands.recv() => {
                    drop(claim);
                    Box::pin(self.obey(command)).await;
                }
                title = finished(self.title.as_mut()) => Box::pin(self.save_title(title)).await,
                () = tokio::time::sleep(pause), if is_free => {
                    leaves = self.title.is_none() && self.audience.is_empty();
                }
            }
            if Box::pin(self.settle(leaves)).await {
                return;
            }
            pause = Box::pin(self.advance()).await.map_or(DISK_RETRY, |()| LINGER);
        }
    }

    async fn obey(&mut self, command: Command) {
        match command {
            Command::Submit { place, entry, follow, parent, reply } => {
                drop(reply.send(self.submit(place, *entry, follow, parent.map(|it| *it)).await));
            }
            Command::Watch { since, attends, reply } => {
                drop(reply.send(self.subscribe(None, since, attends).await));
            }
            Command::Answer { question, answer, reply } => {
                let questions = self.work.as_ref().and_then(|work| work.questions.as_ref());
                let taken = questions.is_some_and(|open| open.answer(question, answer));
                drop(reply.send(taken.then_some(()).ok_or(Error::NoQuestion(self.place.id))));
            }
            Command::Cancel { only, then, reply } => match self.cancel(only).await {
                Ok(true) => self.cancellations.push((then, reply)),
                done => drop(reply.send(done.map(drop))),
            },
            Command::Compact(reply) if self.compactions.len() >= queue::MOST_WAITING => {
                drop(reply.send(Err(Error::Busy(self.place.id, queue::MOST_WAITING))));
            }
            Command::Compact(reply) => match self.open().await {
                Ok(_) => self.compactions.push_back(reply),
                Err(error) => drop(reply.send(Err(error))),
            },
            Command::Rewind(wanted, reply) => drop(reply.send(self.rewind(wanted).await)),
            Command::Recover(reply) => drop(reply.send(self.recover().await)),
        }
    }

    async fn submit(
        &mut self,
        place: Located,
        entry: Entry,
        follow: Follow,
        parent: Option<Parent>,
    ) -> Result<Submitted, Error> {
        if self.work.is_none() && self.has_moved(&place).await {
            self.log = None;
        }
        let prompt = entry.prompt.clone().context("the message is no prompt")?;
        let (log, attends) =
            (self.open_to_write().await?, prompt.attendance != Attendance::Unattended);
        keep_local(&*log.read().await, prompt.local_only)?;
        let only = |id| (follow == Follow::Turn).then_some(id);
        let (session, agent) = (self.place.id, self.place.agent.clone());
        if let Some(key) = prompt.key
            && let Some(id) = log.with(move |log| queue::find_key(log, &key)).await
        {
            let events = self.subscribe(only(id), Some(id), attends).await?;
            return Ok(Submitted { session, agent, prompt: id, events });
        }

        let _ = self.advance().await;
        let (audience, workspace) = (self.audience.clone(), self.shared.runner.home.workspace());
        let is_free = self.work.is_none();
        let store = move |log: &mut Log| {
            let was_free = is_free && log.turn().is_none();
            queue::store(log, &audience, entry, is_free, &workspace)
                .map(|()| log.turn().filter(|_| was_free).cloned())
        };
        let opened = log.with(store).await?;
        let events = self.audience.subscribe(only(prompt.id), attends, &[]);
        if let Some(open) = opened {
            self.start_turn(&log, open, parent);
        }
        Ok(Submitted { session, agent, prompt: prompt.id, events })
    }

    async fn subscribe(
        &mut self,
        only: Option<PromptId>,
        since: Option<PromptId>,
        attends: bool,
    ) -> Result<Subscription, Error> {
        let (log, audience) = (self.open().await?, self.audience.clone());
        let _ = self.advance().await;
        let past = match since {
            Some(prompt) => log.with(move |log| queue::past(log, &audience, prompt)).await?,
            None => Vec::new(),
        };
        Ok(self.audience.subscribe(only, attends, &past))
    }

    /// Whether the canceller is to wait for the work to end.
    async fn cancel(&mut self, only: Option<PromptId>) -> Result<bool, Error> {
        let stops_work = only.is_none_or(|prompt| self.audience.in_turn().contains(&prompt));
        if let Some(work) = self.work.as_mut().filter(|_| stops_work) {
            work.was_cancelled = true;
            work.cancel.cancel();
        }
        if only.is_none() {
            self.compactions.drain(..).for_each(|reply| drop(reply.send(Err(Error::Cancelled))));
        }
        if let Some(log) = &self.log
            && !log.read().await.waiting().is_empty()
        {
            let audience = self.audience.clone();
            log.with(move |log| queue::drop_waiting(log, &audience, only)).await?;
        }
        Ok(stops_work)
    }

    async fn rewind(&mut self, wanted: Rewind) -> Result<Rewound, Error> {
        let (log, home) = (self.open().await?, self.shared.runner.home.clone());
        if self.work.is_some() || has_work(&log).await {
            return Err(Error::Running(self.place.id));
        }
        log.with(move |log| undo::rewind(log, &home, wanted)).await
    }

    async fn recover(&mut self) -> Result<Vec<Prompt>, Error> {
        let written = tokio::fs::metadata(&self.place.path).await.and_then(|file| file.modified());
        let log = self.open().await?;
        self.is_marked = true;
        // The turn may end here, without running again.
        let cut = log.read().await.turn().cloned().filter(|_| self.work.is_none());
        if let Some(cut) = cut {
            let events = self.setting(&log, None).events;
            undo::Snapshot::new(&self.shared.runner.home, &cut, log.clone(), events)
                .end(written.ok())
                .await;
        }
        let unfinished = queue::unfinished(&*log.read().await);
        let _ = self.advance().await;
        Ok(unfinished)
    }

    /// Starts what is next, if nothing runs. It fails while the disk does.
    async fn advance(&mut self) -> Result<(), Error> {
        let Some(log) = self.log.clone() else { return Ok(()) };
        if self.work.is_none() && !self.shared.closing.is_cancelled() {
            let is_cut = log.read().await.turn().is_some();
            if !is_cut && let Some(reply) = self.compactions.pop_front() {
                self.start_compaction(&log, reply);
            } else if has_work(&log).await {
                let (log, audience) = (self.open_to_write().await?, self.audience.clone());
                if let Some(open) = log.with(move |log| queue::start_next(log, &audience)).await? {
                    self.start_turn(&log, open, None);
                } else if let Some(reply) = self.compactions.pop_front() {
                    self.start_compaction(&log, reply);
                }
            }
        }
        self.show(&*log.read().await);
        Ok(())
    }

    fn start_turn(&mut self, log: &SharedLog, open: OpenTurn, parent: Option<Parent>) {
        let setting = self.setting(log, parent.as_ref());
        let questions = Questions::new(self.audience.clone(), open.prompt.attendance);
        let (shared, cancel, host) =
            (self.shared.clone(), setting.stop.cancel.clone(), questions.clone());
        let budget = match &parent {
            Some(parent) => parent.budget.clone(),
            None => TurnBudget::new(&open, log.clone()),
        };
        self.status.lock().budget = Some(budget.clone());
        let task = tokio::spawn(async move {
            Some(shared.runner.run(setting, open, host, parent, budget).await)
        });
        self.work = Some(Work { task, cancel, was_cancelled: false, questions: Some(questions) });
        self.status.lock().is_busy = true;
    }

    fn start_compaction(&mut self, log: &SharedLog, reply: Reply<String>) {
        let setting = self.setting(log, None);
        let (shared, cancel) = (self.shared.clone(), setting.stop.cancel.clone());
        let task = tokio::spawn(async move {
            drop(reply.send(shared.runner.compact(setting).await));
            None
        });
        self.work = Some(Work { task, cancel, was_cancelled: false, questions: None });
    }

    fn setting(&self, log: &SharedLog, parent: Option<&Parent>) -> Setting {
        let (audience, closing) = (self.audience.clone(), &self.shared.closing);
        let events: Sink = Arc::new(move |event| audience.emit(event));
        let cancel = parent.map_or(closing, |parent| &parent.cancel).child_token();
        let stop = Stop { cancel, pause: closing.clone() };
        Setting { place: self.place.clone(), log: log.clone(), events, stop }
    }

    async fn finish(&mut self, done: Result<Option<Report>, JoinError>) {
        let budget = self.status.lock().budget.take();
        let (Some(work), Some(log)) = (self.work.take(), self.log.clone()) else { return };
        let Some(turn) = log.read().await.turn().cloned() else { return };
        let panicked = || Failure::Other("the turn hit a bug: see `crabtalk logs`".into());
        let mut report = done.ok().flatten().unwrap_or_else(|| Ending::Failed(panicked()).into());
        if work.was_cancelled && matches!(report.ending, Ending::Paused) {
            report.ending = Ending::Cancelled;
        }
        let wants_title = matches!(report.ending, Ending::Answered)
            && !matches!(turn.prompt.origin, Origin::Task | Origin::App)
            && self.title.is_none()
            && log.read().await.title().is_empty();
        self.show(&*log.read().await);
        let audience = self.audience.clone();
        log.with(move |log| queue::end(log, &audience, report)).await;

        let model = turn.prompt.model.as_deref();
        let (runner, person) = (&self.shared.runner, Some(&turn.prompt.person));
        if wants_title
            && let Ok(caller) = runner.caller(&self.place, &[], person, model, budget).await
        {
            let task = tokio::spawn(async move { turn::title::write(caller, &log).await });
            self.title = Some(AbortOnDropHandle::new(task));
        }
    }

    async fn save_title(&mut self, title: Result<String, JoinError>) {
        self.title = None;
        let (Ok(title), Some(log)) = (title, &self.log) else { return };
        let (id, catalog) = (self.place.id, self.shared.store.catalog.clone());
        let save =
            move |log: &mut Log| log.set_title(&title, |name| catalog.lock().rename(id, name));
        match log.with(save).await {
            Ok(()) => self.audience.emit(Event::Titled),
            Err(error) => tracing::warn!("cannot save the title of session {id}: {error:#}"),
        }
    }

    /// Answers the cancellations whose work has ended. Returns whether the actor has left.
    async fn settle(&mut self, mut leaves: bool) -> bool {
        if self.work.is_some() {
            return false;
        }
        let (id, mut replies) = (self.place.id, Vec::new());
        for (then, reply) in std::mem::take(&mut self.cancellations) {
            leaves |= then != AfterCancel::Stay;
            let mut done = Ok(());
            if then == AfterCancel::Delete {
                self.log = None;
                done = self.shared.store.with_catalog(move |catalog| catalog.delete(id)).await;
            }
            replies.push((reply, done.map_err(Error::from)));
        }
        if let Some(log) = &self.log {
            leaves = leaves && !has_work(log).await;
        }
        if leaves {
            self.unload().await;
        }
        let has_left = leaves && self.shared.loaded.retire(id);
        replies.into_iter().for_each(|(reply, done)| drop(reply.send(done)));
        if has_left && self.shared.loaded.is_empty() {
            self.shared.runner.rest();
        }
        has_left
    }

    async fn unload(&mut self) {
        self.shared.runner.tools.processes().end(self.place.id);
        self.audience.close();
        self.title = None;
        let is_finished = match self.log.take() {
            Some(log) => !has_work(&log).await,
            None => true,
        };
        if is_finished && std::mem::take(&mut self.is_marked) {
            let (active, id) = (self.shared.store.active.clone(), self.place.id);
            blocking::run(move || active.unmark(id)).await;
        }
    }

    async fn open(&mut self) -> Result<SharedLog, Error> {
        if let Some(log) = &self.log {
            return Ok(log.clone());
        }
        let place = self.shared.store.locate(Target::Id(self.place.id), None).await?;
        let log = blocking::run(|| Log::open(place)).await?;
        let waiting = log.waiting().iter().filter_map(Entry::said);
        waiting.for_each(|said| self.audience.restore(&Event::Waiting(said)));
        Ok(self.log.insert(SharedLog::new(log)).clone())
    }

    /// Whether the catalog has found the file elsewhere: the user renamed it.
    async fn has_moved(&self, found: &Located) -> bool {
        let Some(log) = &self.log else { return false };
        !has_work(log).await && log.read().await.place().path != found.path
    }

    async fn open_to_write(&mut self) -> Result<SharedLog, Error> {
        let log = self.open().await?;
        if !self.is_marked {
            let (active, id) = (self.shared.store.active.clone(), self.place.id);
            blocking::run(move || active.mark(id)).await?;
            self.is_marked = true;
        }
        Ok(log)
    }

    fn show(&self, log: &Log) {
        let mut status = self.status.lock();
        (status.is_busy, status.messages) = (self.work.is_some(), log.count());
        log.title().clone_into(&mut status.title);
    }
}

async fn has_work(log: &SharedLog) -> bool {
    let log = log.read().await;
    log.turn().is_some() || !log.waiting().is_empty()
}

/// Never ready without a task.
async fn finished<T>(task: Option<impl Future<Output = T>>) -> T {
    match task {
        Some(task) => task.await,
        None => std::future::pending().await,
    }
}
