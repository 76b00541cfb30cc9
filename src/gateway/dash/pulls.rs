//! Pulls of local models, which go on when the page is closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::gateway::error::{Error, Result};
use crate::llm::local::{self, Progress, Sources, Stage};
use crate::paths::Home;

const MAX_PULLS: usize = 8;

/// By model name. One that succeeds leaves; one that fails or is cancelled stays until it is
/// dismissed or retried.
#[derive(Clone, Default)]
pub struct Pulls(Arc<Mutex<BTreeMap<String, Pull>>>);

#[derive(Clone, Default, Serialize)]
pub struct Pull {
    converting: bool,
    done: u64,
    total: u64,
    error: Option<String>,
    cancelled: bool,
    #[serde(skip)]
    cancel: CancellationToken,
}

impl Pull {
    fn is_running(&self) -> bool {
        self.error.is_none() && !self.cancelled
    }
}

impl Pulls {
    pub fn list(&self) -> BTreeMap<String, Pull> {
        self.0.lock().clone()
    }

    pub fn start(
        &self,
        home: Home,
        sources: Sources,
        name: &str,
        cancel: CancellationToken,
    ) -> Result<()> {
        if !local::is_model_name(name) {
            return Err(Error::invalid(format!(
                "`{name}` is not a model's name: write org/repo or name:tag"
            )));
        }
        let mut pulls = self.0.lock();
        match pulls.get(name) {
            Some(pull) if pull.is_running() => return Ok(()),
            None if pulls.len() >= MAX_PULLS => {
                let message =
                    format!("at most {MAX_PULLS} pulls are listed at once: cancel or dismiss one");
                return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
            _ => pulls.insert(name.into(), Pull { cancel: cancel.clone(), ..Pull::default() }),
        };
        let pull = self.clone().pull(home, sources, name.to_owned());
        tokio::spawn(cancel.run_until_cancelled_owned(pull));
        Ok(())
    }

    /// One that has stopped already is dismissed.
    pub fn cancel(&self, name: &str) {
        match self.0.lock().get_mut(name) {
            Some(pull) if pull.is_running() => {
                pull.cancel.cancel();
                pull.cancelled = true;
                return;
            }
            _ => {}
        }
        self.dismiss(name);
    }

    pub fn dismiss(&self, name: &str) {
        self.0.lock().retain(|known, pull| known != name || pull.is_running());
    }

    async fn pull(self, home: Home, sources: Sources, name: String) {
        let (pulls, watched) = (self.clone(), name.clone());
        let report = move |Progress { stage, done, total }| {
            if let Some(pull) = pulls.0.lock().get_mut(&watched) {
                (pull.converting, pull.done, pull.total) =
                    (matches!(stage, Stage::Converting), done, total);
            }
        };
        match local::pull(&home, &sources, &name, report).await {
            Ok(_) => drop(self.0.lock().remove(&name)),
            Err(error) => self.0.lock().entry(name).or_default().error = Some(format!("{error:#}")),
        }
    }
}
