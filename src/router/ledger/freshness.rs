//! Keeps the snapshot of keys and providers current with the store.
//!
//! Requests drive the refresh: one that finds the snapshot ageing starts a check and goes on, and
//! one that finds it old waits for the check. An idle process therefore never polls.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::catalog::Catalog;
use super::entries::has_issued_keys;
use crate::paths;
use crate::store::Entries;

const AGEING: Duration = Duration::from_millis(250);
const OLD: Duration = Duration::from_millis(750);
/// How long a request waits for a store that says nothing, before it uses the snapshot.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct LiveCatalog {
    store: Arc<dyn Entries>,
    current: ArcSwap<Catalog>,
    version: AtomicU64,
    /// A file to create once the store has keys, so that losing them cannot open the gateway to all.
    marker: Mutex<Option<PathBuf>>,
    origin: Instant,
    /// Microseconds from `origin` to the moment that the snapshot is known to reflect.
    checked: AtomicU64,
    checking: AtomicBool,
    /// One read at a time, so that an older one cannot replace a newer.
    read_lock: Arc<tokio::sync::Mutex<()>>,
}

impl LiveCatalog {
    pub fn new(store: Arc<dyn Entries>, catalog: Catalog, marker: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self {
            store,
            current: ArcSwap::from_pointee(catalog),
            version: 0.into(),
            marker: marker.into(),
            origin: Instant::now(),
            checked: 0.into(),
            checking: false.into(),
            read_lock: Default::default(),
        })
    }

    pub fn load(&self) -> Guard<Arc<Catalog>> {
        self.current.load()
    }

    /// Changes with each new snapshot.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub async fn keep_fresh(self: &Arc<Self>) {
        let age = self.age();
        if age >= OLD {
            self.refresh().await;
        } else if age >= AGEING && !self.checking.swap(true, Ordering::AcqRel) {
            let live = self.clone();
            tokio::spawn(async move {
                live.refresh().await;
                live.checking.store(false, Ordering::Release);
            });
        }
    }

    /// Reads the entries if the store answers, and otherwise keeps the last that it gave.
    pub async fn refresh(self: &Arc<Self>) {
        // Boxed, so that every request's future need not have room for this rare path.
        let read = Box::pin(tokio::time::timeout(READ_TIMEOUT, self.read_entries())).await;
        if !matches!(read, Ok(Ok(()))) {
            self.checked.fetch_max(self.now(), Ordering::AcqRel);
        }
    }

    /// Makes the snapshot reflect every change that was stored before the call.
    pub async fn read_entries(self: &Arc<Self>) -> Result<()> {
        let asked = self.now();
        let guard = self.read_lock.clone().lock_owned().await;
        if self.checked.load(Ordering::Acquire) > asked {
            return Ok(());
        }
        let began = self.now();
        let known = self.current.load().entries.as_ref().map(|entries| entries.revision);
        if let Some(entries) = self.store.entries(known).await?.map(Arc::new) {
            let live = self.clone();
            // Thousands of keys take a while to decode. The lock goes along, in case the caller leaves.
            tokio::task::spawn_blocking(move || {
                let _guard = guard;
                live.rebuild(|old| old.with_entries(entries.clone()));
                let marker = live.marker.lock().take_if(|_| has_issued_keys(&entries));
                marker.inspect(|path| write_marker(path));
            })
            .await?;
        }
        self.checked.fetch_max(began, Ordering::AcqRel);
        Ok(())
    }

    pub fn rebuild(&self, change: impl Fn(&Catalog) -> Catalog) {
        self.current.rcu(|catalog| change(catalog));
        self.version.fetch_add(1, Ordering::Release);
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_micros() as u64
    }

    fn age(&self) -> Duration {
        Duration::from_micros(self.now().saturating_sub(self.checked.load(Ordering::Acquire)))
    }
}

fn write_marker(path: &std::path::Path) {
    let note = "This store has had keys, so a key is required even if it loses them.\n";
    let folder = path.parent().map_or(Ok(()), paths::create_private_dir);
    if let Err(error) = folder.and_then(|()| paths::write_atomic(path, note)) {
        tracing::warn!("cannot write {}: {error}", path.display());
    }
}
