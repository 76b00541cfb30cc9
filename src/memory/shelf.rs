//! The memories that one turn may read and change: its space's own, and those saved for everyone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::catalog::{Catalog, SharedCatalog};
use super::meaning::{self, Embedder, Meaning};
use super::pieces::{QUERY_BYTES, both_ends};
use super::ranking::{self, Bar};
use super::{Entry, History, overview};
use crate::blocking;
use crate::paths::{self, Home};
use crate::people::Space;

const ENTRIES: &str = "entries";
/// Inside a memory folder: another one, which only local-only agents read.
const LOCAL: &str = "local";
/// How much of one entry is recalled unasked.
const RECALLED_BYTES: usize = 2_000;

/// The text of recalled entries, by their references.
pub type Quotes = FxHashMap<String, Arc<str>>;

/// Who reads a shelf.
#[derive(Clone, Default)]
pub struct Access {
    pub local_only: bool,
    /// Every local-only agent. Only they can search their conversations.
    pub local_agents: Vec<String>,
    /// The speaker's name, unless it is the owner.
    pub guest: Option<String>,
    pub embedder: Option<Arc<dyn Embedder>>,
}

/// Memory folders. In each list the first takes what is new.
#[derive(Clone, PartialEq)]
pub(super) struct Folders {
    own: Vec<PathBuf>,
    shared: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Shelf {
    pub space: Arc<Space>,
    home: Home,
    access: Access,
    folders: Folders,
    catalog: SharedCatalog,
    /// The overview as this turn last saw it.
    seen: Arc<Mutex<Option<String>>>,
}

impl Folders {
    pub fn new(home: &Home, space: &Space, local_only: bool) -> Self {
        let with_local = |folders: Vec<PathBuf>| {
            let local = folders.iter().filter(|_| local_only).map(|folder| folder.join(LOCAL));
            local.chain(folders.iter().cloned()).collect()
        };
        let own = with_local(space.memory_folders().collect());
        Self { own, shared: with_local(vec![home.shared_memory()]) }
    }

    pub fn own(&self) -> PathBuf {
        self.own.first().cloned().unwrap_or_default()
    }

    pub fn entries(&self) -> impl Iterator<Item = PathBuf> {
        self.own.iter().chain(&self.shared).map(|folder| folder.join(ENTRIES))
    }
}

impl Shelf {
    pub(super) fn new(
        home: Home,
        space: Space,
        access: Access,
        folders: Folders,
        catalog: SharedCatalog,
    ) -> Self {
        Self { space: Arc::new(space), home, access, folders, catalog, seen: Arc::default() }
    }

    pub fn is_local_only(&self) -> bool {
        self.access.local_only
    }

    pub fn by_words_only(mut self) -> Self {
        self.access.embedder = None;
        self
    }

    /// The text of `MEMORY.md`. A local-only agent reads the usual one until it has written its own.
    pub async fn overview(&self) -> String {
        blocking::here(|| {
            let mut texts = self.folders.own.iter().map(|folder| overview::read(folder));
            let own = self.seen.lock().insert(texts.next().unwrap_or_default()).clone();
            std::iter::once(own).chain(texts).find(|text| !text.is_empty()).unwrap_or_default()
        })
    }

    /// As [`Shelf::overview`], where the model is not shown it.
    pub async fn peek_overview(&self) -> String {
        Self { seen: Arc::default(), ..self.clone() }.overview().await
    }

    pub fn is_cut(overview: &str) -> bool {
        overview::is_cut(overview)
    }

    pub async fn set_overview(&self, text: String) -> Result<()> {
        let (home, folder, seen) = (self.home.clone(), self.folders.own(), self.seen.clone());
        blocking::run(move || {
            let _lock = lock(&home)?;
            overview::replace(&folder, &text, &mut seen.lock())
        })
        .await
    }

    /// The entries that match best, best first.
    pub async fn recall(&self, query: &str, limit: usize) -> Result<Vec<Entry>> {
        self.rank(query, Bar::Asked, limit, Catalog::read).await
    }

    /// References to the entries that bear on `message`. A failure costs the turn only its memories.
    pub async fn auto_recall(&self, message: &str, limit: usize) -> Vec<String> {
        if limit == 0 {
            return Vec::new();
        }
        let recalled =
            self.rank(message, Bar::Unasked, limit, |_, file| Some(file.to_owned())).await;
        let files = recalled.inspect_err(|error| tracing::warn!("recall failed: {error:#}"));
        let (owners, root) = (self.home.memory().join(ENTRIES), self.home.root());
        let reference = |path: &PathBuf| {
            let short = path.strip_prefix(&owners).or_else(|_| path.strip_prefix(root));
            Some(short.ok()?.to_str()?.to_owned())
        };
        files.iter().flatten().filter_map(reference).collect()
    }

    /// What the entries behind these references say now, if they exist and are on this shelf.
    pub async fn quotes(&self, references: Vec<String>) -> Quotes {
        let shelf = self.clone();
        let quote = move |catalog: &mut Catalog| {
            let folders = [shelf.home.memory().join(ENTRIES), shelf.home.root().to_owned()];
            let mut quotes = Quotes::with_capacity_and_hasher(references.len(), FxBuildHasher);
            quotes.extend(references.into_iter().filter_map(|reference| {
                let quote = |entry: Entry| entry.quote(&shelf.note(&entry), RECALLED_BYTES);
                let quoted = catalog.quoted(&reference, |catalog| {
                    folders.iter().find_map(|it| catalog.read(&it.join(&reference))).map(quote)
                })?;
                Some((reference, quoted))
            }));
            Ok(quotes)
        };
        self.catalog.with(quote).await.unwrap_or_default()
    }

    /// What the model is told after an entry's name: its date, and who else reads it.
    pub fn note(&self, entry: &Entry) -> String {
        let shared = self.is_shared(&entry.path).then(|| match &entry.by {
            Some(guest) => format!("for everyone, from the guest {guest}"),
            None => "for everyone".to_owned(),
        });
        let parts: Vec<_> =
            entry.date().map(|date| date.to_string()).into_iter().chain(shared).collect();
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
    }

    /// Whether only local-only agents read this entry.
    pub fn is_local(file: &Path) -> bool {
        file.ancestors().nth(2).is_some_and(|folder| folder.ends_with(LOCAL))
    }

    pub fn is_shared(&self, file: &Path) -> bool {
        file.starts_with(self.home.shared_memory())
    }

    /// The conversations that it may search.
    pub fn history(&self) -> History {
        let local_agents = (!self.access.local_only).then(|| self.access.local_agents.clone());
        History { home: self.home.clone(), senders: self.space.chats().clone(), local_agents }
    }

    /// Saves an entry, and says whether it replaced one of the same name.
    pub async fn remember(&self, name: &str, description: &str, content: &str) -> Result<bool> {
        self.save(Entry::new(name, description, content)?, &self.folders.own).await
    }

    /// As [`Shelf::remember`], for everyone.
    pub async fn share(&self, name: &str, description: &str, content: &str) -> Result<bool> {
        let entry =
            Entry { by: self.access.guest.clone(), ..Entry::new(name, description, content)? };
        self.save(entry, &self.folders.shared).await
    }

    async fn save(&self, entry: Entry, folders: &[PathBuf]) -> Result<bool> {
        // What a local-only agent writes must not land in a file that the others read.
        let writable = folders.iter().filter(|it| !self.access.local_only || it.ends_with(LOCAL));
        let folders: Vec<_> = writable.map(|folder| folder.join(ENTRIES)).collect();
        self.change(move |shelf, catalog| {
            let existing = catalog.named(&entry.name, &folders).pop_first();
            existing.iter().try_for_each(|file| shelf.check_author(catalog, file))?;
            let (replaces, folder) = (existing.is_some(), folders.first().context("no folder")?);
            let mut candidates = entry.file_names().map(|name| folder.join(name));
            let path = existing.or_else(|| candidates.find(|it| it.symlink_metadata().is_err()));
            paths::write_atomic(&path.context("no file name is free")?, entry.file_text())?;
            Ok(replaces)
        })
        .await
    }

    /// Deletes every file that carries the name, as a copy left behind would still be recalled.
    /// Returns what one of them said.
    pub async fn forget(&self, name: &str) -> Result<Entry> {
        let name = name.to_owned();
        self.change(move |shelf, catalog| {
            let (entry, files) = shelf.find(catalog, &name)?;
            files.iter().try_for_each(|file| shelf.check_author(catalog, file))?;
            for file in files {
                fs::remove_file(&file)
                    .with_context(|| format!("cannot delete {}", file.display()))?;
            }
            catalog.catch_up()?;
            meaning::missing(catalog);
            Ok(entry)
        })
        .await
    }

    pub async fn get(&self, name: &str) -> Result<Entry> {
        let (shelf, name) = (self.clone(), name.to_owned());
        self.catalog.with(move |catalog| Ok(shelf.find(catalog, &name)?.0)).await
    }

    /// The `limit` newest entries, and how many there are in all.
    pub async fn newest(&self, limit: usize) -> Result<(Vec<Entry>, usize)> {
        self.catalog.with(move |catalog| Ok((catalog.newest(limit), catalog.files.len()))).await
    }

    /// The files among the entries that cannot be read, each with the reason.
    pub async fn problems(&self) -> Result<Vec<String>> {
        self.catalog.with(|catalog| Ok(catalog.problems())).await
    }

    pub async fn reindex(&self) -> Result<()> {
        let embedder = self.access.embedder.as_ref();
        let embedder =
            embedder.context("no embedding model is set: run `crabtalk memory model`")?;
        meaning::rebuild(&self.catalog, &**embedder).await
    }

    async fn rank<T: Send + 'static>(
        &self,
        query: &str,
        bar: Bar,
        limit: usize,
        take: fn(&Catalog, &Path) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (meaning, query) = (self.meaning_of(query).await?, both_ends(query, QUERY_BYTES));
        let rank = move |catalog: &mut Catalog| {
            let ranked = ranking::rank(catalog, &query, meaning.as_ref(), bar, limit);
            Ok(ranked.into_iter().filter_map(|file| take(catalog, file)).take(limit).collect())
        };
        self.catalog.with(rank).await
    }

    /// Words still find an entry while the model is down.
    async fn meaning_of(&self, query: &str) -> Result<Option<Meaning>> {
        let Some(embedder) = &self.access.embedder else { return Ok(None) };
        if query.trim().is_empty() || self.catalog.with(|it| Ok(it.files.is_empty())).await? {
            return Ok(None);
        }
        let meaning = meaning::of(query, &self.catalog, embedder).await;
        Ok(meaning.inspect_err(|error| tracing::warn!("recalling by words only: {error:#}")).ok())
    }

    /// An entry of its own comes before one for everyone.
    fn find(&self, catalog: &Catalog, name: &str) -> Result<(Entry, Vec<PathBuf>)> {
        let found = [&self.folders.own, &self.folders.shared].into_iter().find_map(|folders| {
            let folders: Vec<_> = folders.iter().map(|folder| folder.join(ENTRIES)).collect();
            let files = Vec::from_iter(catalog.named(name, &folders));
            Some((catalog.read(files.first()?)?, files))
        });
        found.ok_or_else(|| catalog.missing(name))
    }

    fn check_author(&self, catalog: &Catalog, file: &Path) -> Result<()> {
        let guest = &self.access.guest;
        match catalog.read(file).filter(|_| guest.is_some() && self.is_shared(file)) {
            Some(entry) if entry.by != *guest => bail!(
                "`{}` was saved for everyone by someone else; only they or the owner can change it",
                entry.name
            ),
            _ => Ok(()),
        }
    }

    async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Catalog) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shelf = self.clone();
        let locked = move |catalog: &mut Catalog| {
            let _lock = lock(&shelf.home)?;
            catalog.catch_up()?;
            work(&shelf, catalog)
        };
        self.catalog.with(locked).await
    }
}

/// Other writers wait meanwhile, in any process, or two could both find the same file name free.
fn lock(home: &Home) -> Result<File> {
    paths::create_private_dir(&home.memory())?;
    let path = home.memory().join(".lock");
    let file = paths::private_options().create(true).append(true).open(&path);
    let locked = file.and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", path.display()))
}
