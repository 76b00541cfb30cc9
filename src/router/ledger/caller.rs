//! Who is calling, and what they may use.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use ring::digest::SHA256;
use smol_str::SmolStr;

use super::settings::{Limits, Settings};
use super::task::Task;
use crate::config::ledger::{AGENT_PREFIX, ANONYMOUS, Key, PERSON_PREFIX, TEAM_PREFIX, Team};
use crate::store::Digest;

#[derive(Debug)]
pub struct Caller {
    pub(super) name: SmolStr,
    pub(super) limits: Limits,
    /// Sets its cached replies apart, also from those of an earlier key of the same name.
    pub(super) identity: Digest,
    /// Whose its stored responses are: the identity of its first secret, which outlasts rotations.
    pub(super) owner: Digest,
    pub(super) team: Option<Arc<Self>>,
    /// The budget of a lease.
    pub(super) task: Option<Arc<Task>>,
    models: Vec<String>,
    providers: Option<Vec<String>>,
    expires_at: Option<Timestamp>,
}

impl Caller {
    pub(super) fn with_key(key: &Key, secret: Digest, settings: &Settings) -> Self {
        Self {
            name: key.name.as_str().into(),
            limits: settings.limits(&key.name, Some(key)),
            identity: secret,
            owner: secret,
            team: None,
            task: None,
            models: key.models.clone(),
            providers: key.providers.clone(),
            expires_at: key.expires_at,
        }
    }

    /// An agent, or the anonymous caller.
    pub(super) fn keyless(name: &str, settings: &Settings) -> Self {
        Self::with_key(
            &Key { name: name.into(), ..Key::default() },
            digest(name.as_bytes()),
            settings,
        )
    }

    pub(super) fn leased(name: &str, secret: Digest, task: Arc<Task>, settings: &Settings) -> Self {
        Self { identity: secret, owner: secret, task: Some(task), ..Self::keyless(name, settings) }
    }

    /// An account that only limits the calls of others.
    pub(super) fn sponsor(name: String, limits: Limits) -> Self {
        let (team, task, models, providers, expires_at) = Default::default();
        let identity = Digest::default();
        Self {
            name: name.into(),
            limits,
            identity,
            owner: identity,
            team,
            task,
            models,
            providers,
            expires_at,
        }
    }

    pub(super) fn of_team(name: &str, team: &Team) -> Self {
        Self {
            models: team.models.clone(),
            providers: team.providers.clone(),
            ..Self::sponsor(format!("{TEAM_PREFIX}{name}"), Limits::of_team(team))
        }
    }

    pub(super) fn in_team(self, team: Option<Arc<Self>>) -> Self {
        Self { team, ..self }
    }

    pub(super) fn owned_by(self, owner: Digest) -> Self {
        Self { owner, ..self }
    }

    /// The same, but gone by `moment` at the latest.
    pub(super) fn until(self, moment: Timestamp) -> Self {
        Self { expires_at: self.expires_at.into_iter().chain([moment]).min(), ..self }
    }

    pub fn team_name(&self) -> Option<&str> {
        self.team.as_ref()?.name.strip_prefix(TEAM_PREFIX)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// As a sentence names it.
    pub(super) fn describe(&self) -> String {
        let named =
            |(prefix, kind)| Some(format!("the {kind} `{}`", self.name.strip_prefix(prefix)?));
        match [(AGENT_PREFIX, "agent"), (PERSON_PREFIX, "person"), (TEAM_PREFIX, "team")]
            .into_iter()
            .find_map(named)
        {
            Some(description) => description,
            None if self.is_anonymous() => "the anonymous caller".to_owned(),
            None => format!("the key `{}`", self.name),
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.name() == ANONYMOUS
    }

    pub fn may_use_model(&self, model: &str) -> bool {
        lists(&self.models, model)
            && self.team.as_ref().is_none_or(|team| team.may_use_model(model))
    }

    /// Whether the key itself lists `model` in full, and its team allows it.
    pub fn names_model(&self, model: &str) -> bool {
        self.models.iter().any(|listed| listed == model) && self.may_use_model(model)
    }

    /// The key as it pays for an agent's calls. The agent chooses the model, and a turn that was let
    /// in is not held up by the count of requests.
    pub(super) fn as_employer(&self) -> Self {
        Self {
            name: self.name.clone(),
            limits: Limits { rpm: None, ..self.limits },
            team: self.team.as_ref().map(|team| Arc::new(team.as_employer())),
            task: self.task.clone(),
            // A key whose team is gone may use nothing.
            models: Vec::from_iter((!self.models.is_empty()).then(|| "*".to_owned())),
            providers: self.providers.clone(),
            ..*self
        }
    }

    pub fn may_use_provider(&self, provider: &str) -> bool {
        self.providers.as_ref().is_none_or(|providers| lists(providers, provider))
            && self.team.as_ref().is_none_or(|team| team.may_use_provider(provider))
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|moment| moment <= Timestamp::now())
    }
}

fn lists(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| crate::wildcard::matches(pattern, name))
}

/// Secrets are only ever compared as digests, so timing tells nothing of their bytes or length.
pub fn digest(secret: &[u8]) -> Digest {
    let mut bytes = Digest::default();
    bytes.copy_from_slice(ring::digest::digest(&SHA256, secret.trim_ascii()).as_ref());
    bytes
}

/// The bearer token and the `x-api-key`, where present and not empty. Some clients send both.
pub fn presented_secrets(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    });
    let api_key = std::iter::once_with(|| headers.get("x-api-key").map(|value| value.as_bytes()));
    bearer.into_iter().chain(api_key.flatten()).filter(|secret| !secret.trim_ascii().is_empty())
}

/// For the name of a file.
pub(super) fn short_digest(bytes: &[u8]) -> String {
    digest(bytes).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}
