//! Jobs that prompt a session on a schedule, and the outbox that their results wait in.

mod file;
mod job;
mod outbox;
mod timetable;
mod tool;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::task::block_in_place;
use toml_edit::value;

pub use file::read as read_jobs;
pub use job::{Job, parse_moment, show};
pub use outbox::Outbox;
use timetable::Timetable;

use crate::agent::{Prompt, ScheduleCall, Sessions, Target, not_found};
use crate::config::DEFAULT_AGENT;
use crate::paths::Home;
use crate::protocol::SessionId;
use crate::protocol::wire::{self, ErrorMsg};
use crate::transcript::Located;

/// The sender of a job that belongs to no person.
pub const UNOWNED: &str = "cron";
/// The pauses before a failed one-shot is tried again. A laptop often wakes before its network does.
const RETRY_MINUTES: [i64; 2] = [1, 5];
const FIRST_SAVE_PAUSE: Duration = Duration::from_millis(500);
const MOST_JOBS: usize = 1000;
/// Timers stand still while a laptop sleeps, so a long wait looks at the clock this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct Cron {
    pub outbox: Outbox,
    path: PathBuf,
    sessions: Arc<Sessions>,
    table: Mutex<Timetable>,
    changed: Notify,
}

impl Cron {
    /// It has no jobs until [`Cron::reload`].
    pub fn new(home: &Home, sessions: Arc<Sessions>, local: TimeZone) -> Arc<Self> {
        let (outbox, table) = (Outbox::new(home.outbox()), Mutex::new(Timetable::new(local)));
        Arc::new(Self { outbox, path: home.crons(), sessions, table, changed: Notify::new() })
    }

    /// Reads the file again, and returns its warnings.
    pub fn reload(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        self.update(|| {
            let (jobs, found) = file::read(&self.path)?;
            warnings = found;
            Ok(jobs)
        })?;
        Ok(warnings)
    }

    /// Starts jobs as they fall due, and serves the `schedule` tool. With no jobs it never wakes.
    pub async fn run(self: Arc<Self>, mut calls: mpsc::Receiver<ScheduleCall>) {
        while !self.sessions.is_closing() {
            let now = Timestamp::now();
            let (due, wake) = block_in_place(|| {
                let mut table = self.table.lock();
                (table.take_due(now), table.next_wake())
            });
            due.into_iter().for_each(|job| drop(tokio::spawn(self.clone().fire(job))));
            let wait = wake.map(|wake| now.duration_until(wake).unsigned_abs().min(LONGEST_SLEEP));
            tokio::select! {
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                () = self.changed.notified() => {}
                Some(ScheduleCall { session, request, reply }) = calls.recv() => {
                    let _ = reply.send(self.serve_tool(session, request).map_err(|error| format!("{error:#}")));
                }
            }
        }
    }

    pub fn create(&self, mut job: Job) -> Result<wire::CronInfo> {
        let next = job.next_after(Timestamp::now(), &self.local_zone());
        let next = next.map_err(|error| ErrorMsg::new(400, format!("{error:#}")))?;
        ensure!(
            self.table.lock().slots().count() < MOST_JOBS,
            "there are already {MOST_JOBS} jobs: delete some"
        );
        if job.is_one_shot() {
            (job.at, job.once) = (Some(Timestamp::from_second(next.as_second())?), true);
        }
        if let Some(session) = job.session {
            let Located { agent, sender, .. } =
                self.sessions.locate(Target::Id(SessionId(session)))?;
            (job.agent, job.sender) = (Some(agent), Some(sender));
        }
        self.sessions.agent(job.agent.as_deref().unwrap_or(DEFAULT_AGENT))?;
        self.update(|| {
            let (id, jobs) = file::add(&self.path, &job)?;
            job.id = id;
            Ok(jobs)
        })?;
        Ok(describe(&job, &Ok(next), false, 0))
    }

    pub fn delete(&self, id: u64) -> Result<()> {
        if !self.table.lock().slots().any(|slot| slot.job.id == id) {
            return Err(not_found(format!("there is no job {id}: see `crabtalk cron list`")));
        }
        self.update(|| file::remove(&self.path, id))
    }

    pub fn list(&self) -> Vec<wire::CronInfo> {
        block_in_place(|| {
            let (waiting, table) = (self.outbox.names(), self.table.lock());
            let infos = table.slots().map(|slot| {
                let undelivered = waiting.iter().filter(|(_, job)| *job == slot.job.id).count();
                describe(&slot.job, &slot.next, table.is_running(slot.job.id), undelivered as u32)
            });
            infos.collect()
        })
    }

    fn local_zone(&self) -> TimeZone {
        self.table.lock().local.clone()
    }

    /// The table is locked across the file's change, so the two cannot get out of step.
    fn update(&self, change: impl FnOnce() -> Result<Vec<Job>>) -> Result<()> {
        block_in_place(|| {
            let mut table = self.table.lock();
            table.set(change()?, Timestamp::now());
            self.changed.notify_one();
            Ok(())
        })
    }

    async fn fire(self: Arc<Self>, job: Job) {
        let mut result = wire::OutboxItem {
            cron: job.id,
            agent: job.agent.clone().unwrap_or_else(|| DEFAULT_AGENT.into()),
            sender: job.sender.clone().unwrap_or_else(|| UNOWNED.into()),
            ..Default::default()
        };
        if let Err(error) = self.prompt(&job, &mut result).await {
            result.error = format!("{error:#}");
        }
        // A run that the shutdown cut off is not recorded, so a one-shot is still due at the next start.
        if result.error.is_empty() || !self.sessions.is_closing() {
            self.record(&job, result).await;
        }
        self.table.lock().finish(job.id);
    }

    async fn prompt(&self, job: &Job, result: &mut wire::OutboxItem) -> Result<()> {
        let known = job.session.map(|id| self.sessions.locate(Target::Id(SessionId(id))));
        let place = match known {
            Some(Err(error)) if error.downcast_ref::<ErrorMsg>().is_none() => return Err(error),
            Some(Ok(place)) => place,
            _ => {
                let place = self.sessions.locate(Target::New {
                    agent: result.agent.clone(),
                    sender: result.sender.clone(),
                })?;
                let session = value(i64::try_from(place.id.0)?);
                self.update(|| file::set(&self.path, job.id, vec![("session", session)]))?;
                place
            }
        };
        (result.session, result.agent, result.sender) = (place.id.0, place.agent, place.sender);
        self.sessions.require_skill(&result.agent, job.skill.as_deref()).await?;
        let aside = format!(
            "This is scheduled job {}, now due. Do it; your reply is sent to the user.",
            job.id
        );
        let prompt = Prompt { text: job.message()?, aside: Some(aside), ..Prompt::default() };
        let outcome = self.sessions.prompt(Target::Id(place.id), prompt).await?;
        (result.content, result.error) = (outcome.text, outcome.end.error);
        Ok(())
    }

    /// The outbox comes first: a crash between the two repeats a one-shot rather than losing it.
    async fn record(&self, job: &Job, mut result: wire::OutboxItem) {
        let failed = !result.error.is_empty();
        let outcome = if failed { format!("failed: {}", result.error) } else { "ok".into() };
        let ran = format!("{:.0}", Timestamp::now());
        let keys = || vec![("last_run", value(&ran)), ("last_outcome", value(&outcome))];
        let retry = RETRY_MINUTES
            .get(job.failures as usize)
            .filter(|_| failed && job.is_one_shot() && result.error != "cancelled");
        if let Some(&minutes) = retry {
            let postpone = || {
                // From the moment of saving, because a job that falls due while it runs misses its time.
                let again = Timestamp::now().checked_add(SignedDuration::from_mins(minutes))?;
                let mut keys = keys();
                keys.extend([
                    ("at", value(format!("{again:.0}"))),
                    ("failures", value(i64::from(job.failures) + 1)),
                ]);
                self.update(|| file::set(&self.path, job.id, keys))
            };
            return until_saved(job, postpone).await;
        }
        if failed {
            // So that a reminder is delivered even when no model can put it into words.
            result.error =
                format!("{} (the job was: {})", result.error, job.message().unwrap_or_default());
        }
        // A job that keeps failing in the same way, as one over its budget does, says so once.
        if !failed || job.is_one_shot() || job.last_outcome.as_ref() != Some(&outcome) {
            until_saved(job, || block_in_place(|| self.outbox.post(result.clone()))).await;
        }
        if job.is_one_shot() {
            until_saved(job, || self.update(|| file::remove(&self.path, job.id))).await;
        } else if let Err(error) = self.update(|| file::set(&self.path, job.id, keys())) {
            tracing::warn!("job {} ran, but its last run is not noted: {error:#}", job.id);
        }
    }
}

/// Waits out a full or read-only disk. Meanwhile the job counts as running, so nothing piles up.
async fn until_saved(job: &Job, save: impl Fn() -> Result<()>) {
    let mut pause = FIRST_SAVE_PAUSE;
    while let Err(error) = save() {
        if pause == FIRST_SAVE_PAUSE {
            tracing::error!("job {} waits until its outcome can be saved: {error:#}", job.id);
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_SLEEP.min(pause * 2);
    }
}

fn describe(
    job: &Job,
    next: &Result<Timestamp, String>,
    running: bool,
    undelivered: u32,
) -> wire::CronInfo {
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    wire::CronInfo {
        id: job.id,
        schedule: text(&job.schedule),
        skill: text(&job.skill),
        prompt: text(&job.prompt),
        session: job.session.unwrap_or(0),
        agent: job.agent.clone().unwrap_or_else(|| DEFAULT_AGENT.into()),
        zone: job.zone.clone().or(job.dialect.map(|_| "UTC".into())).unwrap_or_default(),
        quiet_start: text(&job.quiet_start),
        quiet_end: text(&job.quiet_end),
        once: job.is_one_shot(),
        next_run: next.as_ref().map(Timestamp::to_string).unwrap_or_default(),
        last_run: job.last_run.map(|at| at.to_string()).unwrap_or_default(),
        last_outcome: match next {
            _ if running => "running".into(),
            Err(problem) => format!("will not run: {problem}"),
            Ok(_) => text(&job.last_outcome),
        },
        undelivered,
    }
}
