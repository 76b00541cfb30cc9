//! The keys and providers of the config and the store as one snapshot.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use http::HeaderMap;
use rustc_hash::FxHashMap;
use subtle::ConstantTimeEq;

use super::caller::{Caller, digest, presented_secrets};
use super::entries::{self as stored, DynamicKey, Source};
use super::prices::{Listing, Listings};
use super::settings::Settings;
use crate::config::ledger::{AGENT_PREFIX, ANONYMOUS, Key, Team, is_slip_for, nearest_name};
use crate::config::{Config, Provider};
use crate::store::{Digest, Snapshot};

const MAX_ERROR_CHARS: usize = 500;

pub struct Catalog {
    pub settings: Arc<Settings>,
    /// Each with its secret masked.
    pub keys: Vec<(Key, Source)>,
    pub teams: BTreeMap<String, (Team, Source)>,
    pub providers: Arc<Vec<Provider>>,
    /// `None` until the store has answered once.
    pub entries: Option<Arc<Snapshot>>,
    callers: FxHashMap<Digest, Arc<Caller>>,
    anonymous: Arc<Caller>,
    listings: Listings,
    /// A dynamic key exists or once did, or the address is public. Removing the last key must not
    /// open the gateway to all.
    has_issued_keys: bool,
}

impl Catalog {
    pub fn new(
        settings: Arc<Settings>,
        entries: Option<Arc<Snapshot>>,
        has_issued_keys: bool,
    ) -> Self {
        let dynamic = entries.iter().flat_map(|entries| stored::teams(entries));
        let teams: BTreeMap<_, _> = (dynamic.map(|(name, team)| (name, (team, Source::Dynamic))))
            .chain(
                settings
                    .teams
                    .iter()
                    .map(|(name, it)| (name.clone(), (it.clone(), Source::Config))),
            )
            .collect();
        let accounts: FxHashMap<_, _> = teams
            .iter()
            .map(|(name, (team, _))| (name, Arc::new(Caller::of_team(name, team))))
            .collect();
        let caller = |key: &Key, secret| {
            // A key whose team is gone may use nothing, or it would escape the team's limits.
            let barred = |name: &str| {
                Arc::new(Caller::of_team(name, &Team { models: Vec::new(), ..Team::default() }))
            };
            let team = key
                .team
                .as_ref()
                .map(|name| accounts.get(name).cloned().unwrap_or_else(|| barred(name)));
            Caller::with_key(key, secret, &settings).in_team(team)
        };
        let (mut keys, mut callers) = (Vec::new(), FxHashMap::default());
        for key in &settings.keys {
            let secret = digest(key.key.expose().as_bytes());
            callers.insert(secret, Arc::new(caller(key, secret)));
            keys.push((Key { key: key.key.masked(), ..key.clone() }, Source::Config));
        }
        let configured: HashSet<_> = settings.keys.iter().map(|key| &key.name).collect();
        let dynamic = entries.iter().flat_map(|entries| stored::keys(entries));
        for DynamicKey { settings: key, secret, previous, first } in dynamic {
            if !configured.contains(&key.name) {
                let caller = |secret| caller(&key, secret).owned_by(first);
                callers.insert(secret, Arc::new(caller(secret)));
                callers.extend(previous.map(|(old, end)| (old, Arc::new(caller(old).until(end)))));
                keys.push((key, Source::Dynamic));
            }
        }
        let providers =
            entries.iter().flat_map(|entries| stored::providers(entries)).filter(|provider| {
                !settings.providers.contains_key(&provider.name)
                    && !settings.disabled_providers.contains(&provider.name)
            });
        Self {
            keys,
            teams,
            callers,
            providers: Arc::new(providers.collect()),
            anonymous: Arc::new(Caller::keyless(ANONYMOUS, &settings)),
            has_issued_keys: has_issued_keys
                || entries.as_deref().is_some_and(stored::has_issued_keys),
            listings: Listings::default(),
            entries,
            settings,
        }
    }

    pub fn with_settings(&self, settings: Arc<Settings>) -> Self {
        Self::new(settings, self.entries.clone(), self.has_issued_keys)
    }

    pub fn with_entries(&self, entries: Arc<Snapshot>) -> Self {
        Self::new(self.settings.clone(), Some(entries), self.has_issued_keys)
    }

    /// The same, but requiring a key even once there is none left.
    pub fn closed(&self) -> Self {
        Self::new(self.settings.clone(), self.entries.clone(), true)
    }

    /// A limit for an unknown name may be for a key that was revoked, or is about to be made. It is
    /// an error if it looks meant for a name that is left without one.
    pub fn check_limited_names(&self, config: &Config) -> anyhow::Result<()> {
        let agents: Vec<_> = config.agents.keys().map(|it| format!("{AGENT_PREFIX}{it}")).collect();
        let keys = self.keys.iter().map(|(key, _)| key.name.as_str());
        let known = keys.chain(agents.iter().map(String::as_str)).chain([ANONYMOUS]);
        let all: HashSet<_> = known.clone().collect();
        let limited: HashSet<_> = config.extensions.limited_names().collect();
        for (table, name) in config.extensions.limited_names() {
            if self.is_complete() && !all.contains(name) {
                let nearest = nearest_name(name, known.clone());
                let entry = format!("[extensions.{table}.keys.{name:?}]");
                anyhow::ensure!(
                    !is_slip_for(name, nearest) || limited.contains(&(table, nearest)),
                    "{entry} limits nothing: there is no such key. Correct or remove it; the \
                     nearest name is {nearest:?}"
                );
                tracing::info!("{entry} applies once there is a key of that name");
            }
        }
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.entries.is_some()
    }

    pub fn requires_keys(&self) -> bool {
        self.may_have_keys() && !self.settings.extensions.auth.allow_anonymous
    }

    pub fn may_have_keys(&self) -> bool {
        !self.keys.is_empty() || self.has_issued_keys || !self.is_complete()
    }

    /// All who come without a key count as one.
    pub fn has_several_callers(&self) -> bool {
        !self.is_complete() || self.keys.len() + usize::from(!self.requires_keys()) > 1
    }

    pub fn find(&self, headers: &HeaderMap) -> Option<Arc<Caller>> {
        let holder = |secret| {
            let presented = digest(secret);
            self.callers.get(&presented).filter(|caller| caller.identity.ct_eq(&presented).into())
        };
        let known =
            presented_secrets(headers).filter(|_| !self.callers.is_empty()).find_map(holder);
        known.or((!self.requires_keys()).then_some(&self.anonymous)).cloned()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Caller>> {
        self.callers.values().find(|caller| caller.name() == name && !caller.has_expired())
    }

    pub fn listing(&self, provider: &str, model: &str) -> Listing {
        let configured = self.settings.providers.get(provider).map(Arc::as_ref);
        match configured.or_else(|| self.providers.iter().find(|it| it.name == provider)) {
            Some(provider) => self.listings.of(&self.settings, provider, model),
            None => self.listings.of(&self.settings, &Provider::local(), model),
        }
    }

    pub fn all_providers(&self) -> impl Iterator<Item = &Provider> {
        self.settings.providers.values().map(Arc::as_ref).chain(self.providers.iter())
    }

    /// An error's text, cut short, and without any secret that a provider echoed.
    pub fn fit_to_keep(&self, message: &str) -> String {
        // Replacing a placeholder such as "x" would only garble the text.
        let secrets = self
            .all_providers()
            .flat_map(Provider::secrets)
            .filter(|secret| secret.expose().len() >= 8);
        let clean =
            secrets.fold(message.to_owned(), |text, secret| text.replace(secret.expose(), "****"));
        clean.chars().take(MAX_ERROR_CHARS).collect()
    }
}
