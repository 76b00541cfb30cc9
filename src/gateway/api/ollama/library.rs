//! `/api/pull` and `/api/delete`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Named;
use super::models::identifier;
use crate::chat::{Fault, FaultKind};
use crate::gateway::error::{Error, Result};
use crate::gateway::reply::{self, JSON};
use crate::gateway::request::{Request, blocking};
use crate::llm::dialect::{Format, OllamaRoute};
use crate::llm::local::{self, Progress, Sources, Stage};
use crate::router::Payload;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// A hang-up ends the pull, and the next one goes on from there.
pub async fn pull(mut request: Request<'_>) -> Result {
    let (named, state) = (request.json::<Named>().await?, request.state);
    let digest = format!("sha256:{}", identifier(named.model()?));
    // Apps pull each model that they are about to use, hosted ones too.
    let name = state.router.to_pull(named.model()?).await;
    let sources = Sources::new(state.router.http().clone(), &request.config.origin.env);
    let (home, draining) = (state.home.clone(), state.draining.child_token());
    let latest = Arc::new(Mutex::new(None));
    let reported = latest.clone();
    let pull = async move {
        let Some(name) = name else { return Ok(()) };
        let pull = local::pull(&home, &sources, &name, move |it| *reported.lock() = Some(it));
        match draining.run_until_cancelled(pull).await {
            Some(pulled) => pulled.map(drop).map_err(|error| format!("{error:#}")),
            None => Err("the gateway is shutting down; pull again to go on".into()),
        }
    };
    if named.stream == Some(false) {
        pull.await.map_err(|message| Error::new(StatusCode::INTERNAL_SERVER_ERROR, message))?;
        return Ok(reply::json(&json!({"status": "success"}))?);
    }
    let rest = stream::unfold(Some((pull.boxed(), latest, digest)), |state| async {
        let (mut pull, latest, digest) = state?;
        let ending = timeout(PROGRESS_INTERVAL, &mut pull).await.ok();
        let progress = *latest.lock();
        let last = ending.as_ref().map(|ending| match ending {
            Ok(()) => json!({"status": "success"}),
            Err(message) => json!({"error": message}),
        });
        let lines = Vec::from_iter(progress.map(|it| status(it, &digest)).into_iter().chain(last));
        Some((stream::iter(lines), ending.is_none().then_some((pull, latest, digest))))
    });
    let lines = stream::iter([json!({"status": "pulling manifest"})]).chain(rest.flatten());
    let lines = lines.map(|line| Ok(Bytes::from(format!("{line}\n"))));
    let content_type = Format::Ollama(OllamaRoute::Chat).stream_type();
    Ok(reply::with_type(content_type, Payload::Stream(lines.boxed())))
}

fn status(Progress { stage, done, total }: Progress, digest: &str) -> Value {
    match stage {
        Stage::Downloading => {
            json!({"status": "pulling", "digest": digest, "total": total, "completed": done})
        }
        Stage::Converting => json!({"status": "converting"}),
    }
}

pub async fn delete(mut request: Request<'_>) -> Result {
    let (named, state) = (request.json::<Named>().await?, request.state);
    let (home, name) = (state.home.clone(), named.model()?.to_owned());
    let remove = move || Ok((local::find(&home, &name), local::remove(&home, &name)));
    match blocking(remove).await? {
        (_, Ok(removed)) => {
            state.router.unload(&removed.path).await;
            Ok(reply::whole(JSON, ""))
        }
        (Some(_), Err(error)) => Err(Error::invalid(error)),
        (None, Err(error)) => Err(Fault::new(FaultKind::UnknownModel, format!("{error:#}")).into()),
    }
}
