//! The `schedule` tool's side: an agent makes, lists and deletes the jobs of the person it talks to.

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::Cron;
use super::job::{Job, parse_moment, show};
use crate::agent::Target;
use crate::protocol::SessionId;
use crate::tools::{ScheduleAction, ScheduleRequest};

impl Cron {
    pub(super) fn serve_tool(
        &self,
        session: SessionId,
        request: ScheduleRequest,
    ) -> Result<String> {
        let sender = self.sessions.locate(Target::Id(session))?.sender;
        let lines = |wanted: Option<u64>| -> Vec<String> {
            let table = self.table.lock();
            let theirs = table.slots().filter(|slot| slot.job.sender.as_ref() == Some(&sender));
            let lines =
                theirs.filter(|slot| wanted.is_none_or(|id| id == slot.job.id)).map(|slot| {
                    let job = &slot.job;
                    let zone = job.zone(&table.local).unwrap_or_else(|_| table.local.clone());
                    let next = slot
                        .next
                        .as_ref()
                        .map_or_else(|why| format!("never ({why})"), |at| show(*at, &zone));
                    let repeats =
                        job.schedule.as_deref().filter(|_| !job.is_one_shot()).unwrap_or("once");
                    format!(
                        "job {} ({repeats}), next run {next}: {}",
                        job.id,
                        job.message().unwrap_or_default()
                    )
                });
            lines.collect()
        };
        match request.action {
            ScheduleAction::List => Ok(Some(lines(None).join("\n"))
                .filter(|all| !all.is_empty())
                .unwrap_or("no jobs".into())),
            ScheduleAction::Delete => {
                let id = request.id.context("give the id of the job to delete")?;
                ensure!(!lines(Some(id)).is_empty(), "this user has no job {id}");
                self.delete(id).map(|()| format!("deleted job {id}"))
            }
            ScheduleAction::Create => {
                let id = self.create(self.job_from(session, request)?)?.id;
                Ok(format!("scheduled {}", lines(Some(id)).concat()))
            }
        }
    }

    fn job_from(&self, session: SessionId, request: ScheduleRequest) -> Result<Job> {
        // Models fill in the arguments that they do not mean with blanks.
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let ScheduleRequest { prompt, skill, cron, at, in_minutes, zone, .. } = request;
        let (prompt, skill, zone) = (given(prompt), given(skill), given(zone));
        let mut job = Job { prompt, skill, zone, session: Some(session.0), ..Job::default() };
        let now = Timestamp::now();
        match (given(cron), given(at), in_minutes.filter(|&minutes| minutes > 0)) {
            (Some(schedule), None, None) => job.schedule = Some(schedule),
            (None, Some(at), None) => {
                job.at = Some(parse_moment(at.trim(), now, &job.zone(&self.local_zone())?)?)
            }
            (None, None, Some(minutes)) => {
                let delay =
                    i32::try_from(minutes).map(|minutes| SignedDuration::from_mins(minutes.into()));
                job.at = Some(now.checked_add(delay.context("in_minutes is too large")?)?);
            }
            _ => bail!("give exactly one of cron, at and in_minutes"),
        }
        Ok(job)
    }
}
