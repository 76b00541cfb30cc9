//! Finds and makes conversations, from async code.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Error;
use crate::blocking;
use crate::event::SessionId;
use crate::transcript::{self, Active, Catalog, Located};

/// Which conversation a prompt is for.
#[derive(Clone)]
pub enum Target {
    Id(SessionId),
    File(PathBuf),
    Latest { agent: String, sender: String },
    New { agent: String, sender: String },
}

#[derive(Clone)]
pub struct Store {
    pub catalog: Arc<Mutex<Catalog>>,
    pub active: Active,
    /// Those who want the catalog wait here, not each on a thread of its own.
    queue: Arc<tokio::sync::Mutex<()>>,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            active: Active::new(&folder),
            queue: Arc::default(),
            catalog: Arc::new(Mutex::new(Catalog::new(folder))),
        }
    }

    pub async fn with_catalog<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Catalog) -> T + Send + 'static,
    ) -> T {
        let _turn = self.queue.lock().await;
        blocking::here(|| work(&mut self.catalog.lock()))
    }

    /// A prompt that is sent again under its `key` finds the conversation that it began.
    pub async fn locate(&self, target: Target, key: Option<String>) -> Result<Located, Error> {
        let find = move |catalog: &mut Catalog| match target {
            Target::Id(id) => catalog.by_id(id)?.ok_or(Error::NoSession(id)),
            Target::File(path) => catalog.by_path(&path)?.ok_or(Error::NoFile(path)),
            Target::Latest { agent, sender } => {
                let latest = catalog.latest(&agent, &sender)?;
                Ok(latest.map_or_else(|| catalog.create(&agent, &sender), Ok)?)
            }
            Target::New { agent, sender } => {
                let latest = catalog.latest(&agent, &sender)?;
                let begun = latest.filter(|latest| key.is_some() && first_key(latest) == key);
                Ok(begun.map_or_else(|| catalog.create(&agent, &sender), Ok)?)
            }
        };
        self.with_catalog(find).await
    }
}

fn first_key(place: &Located) -> Option<String> {
    transcript::first_entries(&place.path).ok()?.next()?.ok()?.prompt?.key
}
