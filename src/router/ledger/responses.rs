//! Responses that are kept for `previous_response_id`, each readable by one key alone.

use std::time::Duration;

use bytes::Bytes;

use super::Ledger;
use super::caller::{Caller, digest};
use crate::chat::{Fault, FaultKind};
use crate::config::ledger::Keeping;
use crate::store::{Blob, Blobs, Millis, Pool};

/// The first byte of a blob. Then come its owner's identity and, unless it is deleted, its JSON.
const VERSION: u8 = 1;
const MEMORY_BYTES: u64 = 64 << 20;

pub enum Found {
    Own(Bytes, Keeping),
    /// It is another key's, or was deleted.
    Withheld,
    Unknown,
}

impl Ledger {
    /// Where a response goes, given its request's `store`.
    pub fn keeping(&self, store: Option<bool>) -> Keeping {
        let settings = self.catalog.load().settings.extensions.responses;
        match store {
            _ if settings.max_megabytes == 0 || settings.ttl == 0 => Keeping::Off,
            Some(true) => Keeping::Store,
            Some(false) => Keeping::Off,
            None => settings.by_default,
        }
    }

    /// Without `json`, it notes that the response is deleted.
    pub async fn keep_response(
        &self,
        caller: &Caller,
        id: &str,
        json: &[u8],
        place: Keeping,
    ) -> Result<(), Fault> {
        let settings = self.catalog.load().settings.extensions.responses;
        let capacity = settings.max_megabytes.saturating_mul(1 << 20);
        let (blobs, capacity): (&dyn Blobs, _) = match place {
            Keeping::Store => (&*self.store, capacity),
            _ => (&self.unstored, capacity.min(MEMORY_BYTES)),
        };
        // One response must not push out most of the others.
        if json.len() as u64 > capacity / 4 {
            return Err(Fault::invalid("the conversation is too large to keep"));
        }
        let (now, body) = (Millis::now(), [&[VERSION][..], &caller.identity, json].concat().into());
        let expires = now.plus(Duration::from_secs(settings.ttl));
        let blob = Blob { pool: Pool::Responses, key: digest(id.as_bytes()), body, expires };
        blobs.put_blob(blob, now, capacity).await.map_err(|error| self.unkept(&error))
    }

    pub async fn find_response(&self, caller: &Caller, id: &str) -> Result<Found, Fault> {
        let places: [(&dyn Blobs, _); 2] =
            [(&self.unstored, Keeping::Memory), (&*self.store, Keeping::Store)];
        for (blobs, place) in places {
            let found = blobs.blob(Pool::Responses, digest(id.as_bytes()), Millis::now()).await;
            let Some(blob) = found.map_err(|error| self.unkept(&error))? else { continue };
            let json =
                blob.strip_prefix(&[VERSION]).and_then(|it| it.strip_prefix(&caller.identity));
            let json = json.filter(|json| !json.is_empty());
            return Ok(json.map_or(Found::Withheld, |json| Found::Own(blob.slice_ref(json), place)));
        }
        Ok(Found::Unknown)
    }

    fn unkept(&self, error: &anyhow::Error) -> Fault {
        tracing::debug!("{error:#}");
        let message = format!("cannot reach stored responses: {}", self.store_outage());
        Fault::new(FaultKind::Unavailable, message)
    }
}
