//! Scheduled jobs, and their runs as their conversations hold them.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::link::{connect, number, refused, tell};
use crate::event::Origin;
use crate::expect;
use crate::gateway::error::Result;
use crate::gateway::reply;
use crate::gateway::request::{Request, blocking};
use crate::protocol::{Request as Ask, wire};
use crate::search::excerpt;
use crate::transcript::{self, Record};

const MOST_RUNS: usize = 20;
const MOST_RECORDS: usize = 10_000;
const RESULT_BYTES: usize = 8_000;

pub async fn list(request: Request<'_>) -> Result {
    let mut daemon = connect(&request).await?;
    let list = expect!(daemon, Ask::ListCrons(Default::default()) => CronList);
    Ok(reply::json(&list.map_err(refused)?.crons)?)
}

#[derive(Deserialize)]
struct NewJob {
    schedule: String,
    prompt: String,
    agent: Option<String>,
    zone: Option<String>,
}

pub async fn add(mut request: Request<'_>) -> Result {
    let NewJob { schedule, prompt, agent, zone } = request.json().await?;
    let job = wire::CreateCronMsg { schedule, prompt, agent, zone, ..Default::default() };
    tell(&request, Ask::CreateCron(job)).await
}

pub async fn remove(request: Request<'_>) -> Result {
    tell(&request, Ask::DeleteCron(wire::DeleteCronMsg { id: number(&request)? })).await
}

#[derive(Default, Serialize)]
struct Run {
    at: Option<Timestamp>,
    ended: bool,
    error: Option<String>,
    result: String,
}

/// Newest first. `session` is the job's conversation.
pub async fn runs(request: Request<'_>) -> Result {
    let (job, session) = (number(&request)?, request.parameter("session")?.unwrap_or(0));
    let mut daemon = connect(&request).await?;
    let history =
        expect!(daemon, Ask::GetHistory(wire::GetHistoryMsg { session, last: 1 }) => History);
    let file = history.map_err(refused)?.conversation.unwrap_or_default().file_path;
    Ok(reply::json(&blocking(move || read_runs(Path::new(&file), job)).await?)?)
}

fn read_runs(file: &Path, job: u64) -> anyhow::Result<Vec<Run>> {
    let (mut runs, mut run) = (Vec::new(), Run::default());
    for record in transcript::last_records(file)?.take(MOST_RECORDS) {
        match record? {
            Record::Ended(ending, _) if !run.ended => {
                (run.ended, run.error) = (true, ending.error())
            }
            Record::Message(entry) if entry.is_reply() && run.result.is_empty() => {
                run.result = excerpt(entry.message.text().trim(), RESULT_BYTES);
            }
            Record::Message(entry) if entry.starts_turn() => {
                let run = Run { at: entry.at, ..std::mem::take(&mut run) };
                if entry.prompt.is_some_and(|prompt| prompt.origin == Origin::Job(job)) {
                    runs.push(run);
                }
                if runs.len() == MOST_RUNS {
                    break;
                }
            }
            _ => {}
        }
    }
    Ok(runs)
}
