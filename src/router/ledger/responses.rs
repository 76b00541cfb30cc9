//! Responses that are kept for `previous_response_id`, each readable by one key alone.
//!
//! All keys share a provider's account, so what a provider keeps has a note here of whose it is.

use std::time::Duration;

use bytes::Bytes;

use super::Ledger;
use super::caller::{Caller, digest};
use crate::chat::{Fault, FaultKind};
use crate::config::ledger::{Keeping, Responses};
use crate::store::{Blob, Blobs, Digest, Millis, Pool};

/// A blob's first byte. JSON follows this one, and the owner follows the other two.
const RESPONSE: u8 = 1;
const AT_PROVIDER: u8 = 2;
const DELETED: u8 = 3;
/// A note is padded to about what its row takes, so that the capacity bounds their number too.
const NOTE_BYTES: usize = 128;
const MEMORY_BYTES: u64 = 64 << 20;

pub enum Found {
    Kept(Bytes, Keeping),
    /// It is this key's, and only a provider has it.
    AtProvider,
    Deleted,
    /// Or another key's.
    Unknown,
}

impl Ledger {
    /// Where a response goes, given its request's `store`.
    pub fn keeping(&self, store: Option<bool>) -> Keeping {
        let settings = self.response_settings();
        match store {
            _ if settings.keeps_none() => Keeping::Off,
            Some(true) => Keeping::Store,
            Some(false) => Keeping::Off,
            None => settings.by_default,
        }
    }

    /// Also while there is one key, whose conversations must go on when a second is made.
    pub fn notes_provider_ids(&self) -> bool {
        self.catalog.load().may_have_keys()
    }

    /// Whether a key may name only those ids of a provider's that are noted as its own.
    pub fn guards_provider_ids(&self) -> bool {
        self.catalog.load().has_several_callers() && !self.response_settings().share_provider_ids
    }

    pub async fn keep_response(
        &self,
        caller: &Caller,
        id: &str,
        json: &[u8],
        place: Keeping,
    ) -> Result<(), Fault> {
        self.put_kept(place, own_key(caller, id), [&[RESPONSE][..], json].concat()).await
    }

    /// `id` is that of a response, or of an item in its output.
    pub async fn note_provider_id(&self, caller: &Caller, id: &str) -> Result<(), Fault> {
        self.put_kept(Keeping::Store, own_key(caller, id), note(AT_PROVIDER, caller)).await
    }

    pub async fn delete_response(
        &self,
        caller: &Caller,
        id: &str,
        place: Keeping,
    ) -> Result<(), Fault> {
        self.put_kept(place, own_key(caller, id), note(DELETED, caller)).await
    }

    pub async fn find_response(&self, caller: &Caller, id: &str) -> Result<Found, Fault> {
        for place in [Keeping::Memory, Keeping::Store] {
            let Some(blob) = self.kept(place, own_key(caller, id)).await? else { continue };
            return Ok(match blob.first() {
                Some(&RESPONSE) => Found::Kept(blob.slice(1..), place),
                Some(&AT_PROVIDER) => Found::AtProvider,
                _ => Found::Deleted,
            });
        }
        Ok(Found::Unknown)
    }

    /// A provider's conversation is made behind our back, so it belongs to the key that uses it first.
    pub async fn may_use_conversation(&self, caller: &Caller, id: &str) -> Result<bool, Fault> {
        let noted = self.kept(Keeping::Store, conversation_key(id)).await?;
        Ok(noted.is_none_or(|noted| noted == note(AT_PROVIDER, caller)))
    }

    pub async fn note_conversation(&self, caller: &Caller, id: &str) -> Result<(), Fault> {
        self.put_kept(Keeping::Store, conversation_key(id), note(AT_PROVIDER, caller)).await
    }

    async fn kept(&self, place: Keeping, key: Digest) -> Result<Option<Bytes>, Fault> {
        let found = self.blobs(place).blob(Pool::Responses, key, Millis::now()).await;
        found.map_err(|error| self.unreachable(&error))
    }

    async fn put_kept(&self, place: Keeping, key: Digest, body: Vec<u8>) -> Result<(), Fault> {
        // Notes are needed also where no response is kept.
        let settings = Some(self.response_settings()).filter(|it| !it.keeps_none());
        let Responses { ttl, max_megabytes, .. } = settings.unwrap_or_default();
        let most = if place == Keeping::Store { u64::MAX } else { MEMORY_BYTES };
        let capacity = max_megabytes.saturating_mul(1 << 20).min(most);
        // One response must not push out most of the others.
        if body.len() as u64 > capacity / 4 {
            return Err(Fault::invalid("the conversation is too large to keep"));
        }
        let now = Millis::now();
        let expires = now.plus(Duration::from_secs(ttl));
        let blob = Blob { pool: Pool::Responses, key, body: body.into(), expires };
        let put = self.blobs(place).put_blob(blob, now, capacity).await;
        put.map_err(|error| self.unreachable(&error))
    }

    fn blobs(&self, place: Keeping) -> &dyn Blobs {
        if place == Keeping::Store { &*self.store } else { &self.unstored }
    }

    fn response_settings(&self) -> Responses {
        self.catalog.load().settings.extensions.responses
    }

    fn unreachable(&self, error: &anyhow::Error) -> Fault {
        tracing::debug!("{error:#}");
        let message = format!("cannot reach stored responses: {}", self.store_outage());
        Fault::new(FaultKind::Unavailable, message)
    }
}

fn own_key(caller: &Caller, id: &str) -> Digest {
    key(&[b"response", &caller.owner, id.as_bytes()])
}

fn conversation_key(id: &str) -> Digest {
    key(&[b"conversation", id.as_bytes()])
}

fn key(parts: &[&[u8]]) -> Digest {
    digest(&parts.concat())
}

fn note(kind: u8, caller: &Caller) -> Vec<u8> {
    let mut note = [&[kind][..], &caller.owner].concat();
    note.resize(NOTE_BYTES, 0);
    note
}
