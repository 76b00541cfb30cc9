//! Keys, teams and providers that are made at run time and kept in the store.

use std::collections::BTreeMap;

use anyhow::anyhow;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Ledger;
use super::caller::digest;
use super::entries::{
    KEY, KEYS_ISSUED, PROVIDER, Source, StoredKey, TEAM, VERSION, Versioned, decode,
};
use crate::config::ledger::{Key, TEAM_PREFIX, Team};
use crate::config::{Provider, Secret};
use crate::store::Swap;

const MAX_RACES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("there is no {0} named `{1}`")]
    Missing(&'static str, String),
    #[error("a {0} named `{1}` already exists")]
    Exists(&'static str, String),
    #[error("the {0} `{1}` is defined in the config file: change it there")]
    ReadOnly(&'static str, String),
    #[error("the team `{0}` still has the key `{1}`: move or revoke its keys first")]
    HasKeys(String, String),
    #[error("{0:#}")]
    Invalid(anyhow::Error),
    #[error("{0:#}")]
    Store(anyhow::Error),
}

impl Ledger {
    /// Every key, with its secret masked.
    pub async fn keys(&self) -> Result<Vec<(Key, Source)>, EditError> {
        self.catalog.read_entries().await.map_err(EditError::Store)?;
        Ok(self.catalog.load().keys.clone())
    }

    /// Every provider of the config and the store, with its secrets.
    pub async fn all_providers(&self) -> Result<Vec<(Provider, Source)>, EditError> {
        self.catalog.read_entries().await.map_err(EditError::Store)?;
        let catalog = self.catalog.load();
        let configured =
            catalog.settings.providers.values().map(|it| (Provider::clone(it), Source::Config));
        Ok(configured
            .chain(catalog.providers.iter().map(|it| (it.clone(), Source::Dynamic)))
            .collect())
    }

    /// Returns the key with its new secret, which cannot be had again.
    pub async fn create_key(&self, key: Key) -> Result<Key, EditError> {
        key.check().map_err(EditError::Invalid)?;
        let exists = || EditError::Exists("key", key.name.clone());
        self.check_key_is_dynamic(&key.name).map_err(|_| exists())?;
        let teams = self.teams().await?;
        check_team(&key, &teams)?;
        if let Some(team) = key.name.strip_prefix(TEAM_PREFIX).filter(|it| teams.contains_key(*it))
        {
            return Err(EditError::Exists("team", team.into()));
        }
        let (secret, sha256) = new_secret()?;
        let settings = Key { key: secret.masked(), ..key.clone() };
        let stored = StoredKey { sha256, settings, previous: None, first: None };
        self.edit(KEYS_ISSUED.into(), |_| Ok(Some(()))).await?;
        self.edit(format!("{KEY}{}", key.name), |old| match old {
            None => Ok(Some(stored.clone())),
            Some(_) => Err(exists()),
        })
        .await?;
        Ok(Key { key: secret, ..key })
    }

    /// Replaces a key's settings with what `change` makes of them, or deletes it if that is `None`.
    pub async fn change_key(
        &self,
        name: &str,
        change: impl Fn(&Key) -> anyhow::Result<Option<Key>>,
    ) -> Result<(), EditError> {
        self.check_key_is_dynamic(name)?;
        let teams = self.teams().await?;
        self.edit(format!("{KEY}{name}"), |old: Option<StoredKey>| {
            let StoredKey { sha256, settings, previous, first } =
                old.ok_or_else(|| EditError::Missing("key", name.into()))?;
            let Some(new) = change(&settings).map_err(EditError::Invalid)? else { return Ok(None) };
            let settings = Key { name: settings.name, key: settings.key, ..new };
            settings.check().map_err(EditError::Invalid)?;
            check_team(&settings, &teams)?;
            Ok(Some(StoredKey { sha256, settings, previous, first }))
        })
        .await
    }

    /// Gives a key a new secret. The present one works until `end`, and any earlier one stops now.
    pub async fn rotate_key(&self, name: &str, end: Timestamp) -> Result<Secret, EditError> {
        self.check_key_is_dynamic(name)?;
        let (secret, sha256) = new_secret()?;
        self.edit(format!("{KEY}{name}"), |old: Option<StoredKey>| {
            let old = old.ok_or_else(|| EditError::Missing("key", name.into()))?;
            let settings = Key { key: secret.masked(), ..old.settings };
            Ok(Some(StoredKey {
                sha256: sha256.clone(),
                settings,
                first: old.first.or_else(|| Some(old.sha256.clone())),
                previous: Some((old.sha256, end)),
            }))
        })
        .await?;
        Ok(secret)
    }

    pub async fn teams(&self) -> Result<BTreeMap<String, (Team, Source)>, EditError> {
        self.catalog.read_entries().await.map_err(EditError::Store)?;
        Ok(self.catalog.load().teams.clone())
    }

    pub async fn create_team(&self, name: &str, team: Team) -> Result<(), EditError> {
        team.check(name).map_err(EditError::Invalid)?;
        let exists = || EditError::Exists("team", name.into());
        self.check_team_is_dynamic(name).map_err(|_| exists())?;
        let account = format!("{TEAM_PREFIX}{name}");
        if self.keys().await?.iter().any(|(key, _)| key.name == account) {
            return Err(EditError::Exists("key", account));
        }
        self.edit(format!("{TEAM}{name}"), |old| match old {
            None => Ok(Some(team.clone())),
            Some(_) => Err(exists()),
        })
        .await
    }

    /// Replaces a team with what `change` makes of it, or deletes it if that is `None`.
    pub async fn change_team(
        &self,
        name: &str,
        change: impl Fn(&Team) -> anyhow::Result<Option<Team>>,
    ) -> Result<(), EditError> {
        self.check_team_is_dynamic(name)?;
        let keys = self.keys().await?;
        let member = keys.iter().find(|(key, _)| key.team.as_deref() == Some(name));
        self.edit(format!("{TEAM}{name}"), |old| {
            let old = old.ok_or_else(|| EditError::Missing("team", name.into()))?;
            match (change(&old).map_err(EditError::Invalid)?, member) {
                (Some(new), _) => new.check(name).map(|()| Some(new)).map_err(EditError::Invalid),
                (None, Some((key, _))) => Err(EditError::HasKeys(name.into(), key.name.clone())),
                (None, None) => Ok(None),
            }
        })
        .await
    }

    pub async fn create_provider(&self, name: &str, provider: Provider) -> Result<(), EditError> {
        let exists = || EditError::Exists("provider", name.into());
        self.check_provider_is_dynamic(name).map_err(|_| exists())?;
        self.edit(format!("{PROVIDER}{name}"), |old| match old {
            None => Ok(Some(provider.clone())),
            Some(_) => Err(exists()),
        })
        .await
    }

    /// Replaces a provider with what `change` makes of it, or deletes it if that is `None`.
    pub async fn change_provider(
        &self,
        name: &str,
        change: impl Fn(&Provider) -> anyhow::Result<Option<Provider>>,
    ) -> Result<(), EditError> {
        self.check_provider_is_dynamic(name)?;
        self.edit(format!("{PROVIDER}{name}"), |old| {
            let old = old.ok_or_else(|| EditError::Missing("provider", name.into()))?;
            change(&old).map_err(EditError::Invalid)
        })
        .await
    }

    fn check_key_is_dynamic(&self, name: &str) -> Result<(), EditError> {
        let configured = self.catalog.load().settings.keys.iter().any(|key| key.name == name);
        if configured { Err(EditError::ReadOnly("key", name.into())) } else { Ok(()) }
    }

    fn check_team_is_dynamic(&self, name: &str) -> Result<(), EditError> {
        let configured = self.catalog.load().settings.teams.contains_key(name);
        if configured { Err(EditError::ReadOnly("team", name.into())) } else { Ok(()) }
    }

    fn check_provider_is_dynamic(&self, name: &str) -> Result<(), EditError> {
        let configured = self.catalog.load().settings.providers.contains_key(name);
        if configured { Err(EditError::ReadOnly("provider", name.into())) } else { Ok(()) }
    }

    /// Reads, changes and writes one entry, starting over if another editor got in between.
    async fn edit<T: Serialize + DeserializeOwned>(
        &self,
        name: String,
        change: impl Fn(Option<T>) -> Result<Option<T>, EditError>,
    ) -> Result<(), EditError> {
        for _ in 0..MAX_RACES {
            let entries = self.store.entries(None).await.map_err(EditError::Store)?;
            let old = entries.and_then(|mut entries| entries.values.remove(&name));
            let new = change(old.as_deref().map(decode).transpose().map_err(EditError::Invalid)?)?
                .map(|value| serde_json::to_string(&Versioned { version: VERSION, value }))
                .transpose()
                .map_err(|error| EditError::Invalid(error.into()))?;
            let swap = Swap { name: name.clone(), old, new };
            if swap.old == swap.new || self.store.swap(swap).await.map_err(EditError::Store)? {
                self.catalog.refresh().await;
                return Ok(());
            }
        }
        Err(EditError::Store(anyhow!("others keep changing {name}: try again")))
    }
}

/// With its hash as it is stored.
fn new_secret() -> Result<(Secret, String), EditError> {
    let secret = format!("sk-{}", Secret::generate().map_err(EditError::Store)?.expose());
    let sha256 = BASE64_STANDARD.encode(digest(secret.as_bytes()));
    Ok((secret.into(), sha256))
}

fn check_team(key: &Key, teams: &BTreeMap<String, (Team, Source)>) -> Result<(), EditError> {
    match key.team.as_ref().filter(|team| !teams.contains_key(*team)) {
        Some(team) => Err(EditError::Invalid(anyhow!("there is no team named `{team}`"))),
        None => Ok(()),
    }
}
