//! The index over some folders of entries. It holds names and terms; text is read when it is wanted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Mutex;

use super::Entry;
use super::entry::fold;
use super::vectors::{Digest, Vectors};
use super::watch::Watch;
use crate::search::{DocumentId, Index, Scale, Weights};

/// Fewer files than this are not worth a thread.
const MIN_FILES_PER_THREAD: usize = 256;
/// Each takes about 2 KB at most.
const MAX_QUOTES: usize = 1024;

#[derive(Clone)]
pub struct SharedCatalog {
    catalog: Arc<Mutex<Catalog>>,
    /// Held by the one task that embeds its entries.
    pub embedding: Arc<Mutex<()>>,
}

pub struct Catalog {
    folders: Vec<(PathBuf, Option<Watch>)>,
    pub files: FxHashMap<Arc<Path>, Indexed>,
    /// Files that are symbolic links. The watch does not see their targets change.
    links: HashSet<Arc<Path>>,
    unreadable: BTreeMap<Arc<Path>, String>,
    /// The folders that were not there at the last look.
    missing: HashSet<PathBuf>,
    /// Every turn shows all that its conversation has recalled. Kept until any entry changes.
    quotes: FxHashMap<String, Arc<str>>,
    pub index: Index<Arc<Path>>,
    pub vectors: Vectors,
}

pub struct Indexed {
    name: String,
    pub digest: Digest,
    stamp: Stamp,
    document: DocumentId,
}

type Stamp = (Option<SystemTime>, u64);

impl SharedCatalog {
    /// Its vectors are kept in `store`.
    pub fn new(store: &Path, folders: impl Iterator<Item = PathBuf>) -> Self {
        let catalog = Catalog {
            folders: folders.map(|folder| (folder, None)).collect(),
            files: FxHashMap::default(),
            links: HashSet::new(),
            unreadable: BTreeMap::new(),
            missing: HashSet::new(),
            quotes: FxHashMap::default(),
            index: Index::default(),
            vectors: Vectors::new(store),
        };
        Self { catalog: Arc::new(Mutex::new(catalog)), embedding: Arc::default() }
    }

    /// Runs `work`, which may use the disk, once the index is up to date.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Catalog) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Turns queue here, not each on a thread of its own.
        let mut catalog = self.catalog.lock().await;
        crate::blocking::here(|| {
            catalog.catch_up()?;
            work(&mut catalog)
        })
    }
}

impl Catalog {
    /// Brings the index up to date with the folders.
    pub fn catch_up(&mut self) -> Result<()> {
        let mut changed = Vec::<Arc<Path>>::new();
        let mut failure = None;
        for at in 0..self.folders.len() {
            let (folder, watch) = &self.folders[at];
            match watch.as_ref().and_then(|watch| watch.drain(folder)) {
                Some(names) => changed.extend(names.into_iter().map(|it| folder.join(it).into())),
                None if self.missing.contains(folder) && !folder.exists() => {}
                None => {
                    self.missing.remove(folder);
                    self.missing
                        .extend((folder.try_exists().ok() == Some(false)).then(|| folder.clone()));
                    // Watching starts first, so that no change falls between the scan and the watch.
                    let watch = Watch::start(folder);
                    let scanned = self.rescan(folder).map(|files| changed.extend(files));
                    self.folders[at].1 = watch.filter(|_| scanned.is_ok());
                    failure = failure.or(scanned.err());
                }
            }
        }
        changed.extend(self.links.iter().filter(|file| self.has_changed(file)).cloned());
        // Bytes compare much faster than paths.
        changed.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        changed.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
        self.load(changed);
        failure.map_or(Ok(()), Err)
    }

    /// The files of `folder` that have changed, come or gone.
    fn rescan(&self, folder: &Path) -> Result<Vec<Arc<Path>>> {
        let mut files = FxHashSet::<Arc<Path>>::default();
        match fs::read_dir(folder) {
            Ok(listing) => files.extend(listing.flatten().map(|file| file.path().into())),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => bail!("cannot read {}: {error}", folder.display()),
        }
        let prefix = folder.as_os_str().as_encoded_bytes();
        let known = self.files.keys().chain(self.unreadable.keys());
        files.extend(
            known.filter(|it| it.as_os_str().as_encoded_bytes().starts_with(prefix)).cloned(),
        );
        Ok(files.into_iter().filter(|file| self.has_changed(file)).collect())
    }

    fn has_changed(&self, file: &Path) -> bool {
        self.files.get(file).is_none_or(|known| Some(known.stamp) != stamp(file))
    }

    /// Indexes `files` as they are now, which may be gone.
    fn load(&mut self, files: Vec<Arc<Path>>) {
        if files.is_empty() {
            return;
        }
        self.quotes.clear();
        self.index.remove(files.iter().filter_map(|file| Some(self.files.remove(file)?.document)));
        self.files.reserve(files.len());
        let (scanned, mut index) = (read_all(&files), self.index.add());
        for (file, ScannedFile { is_link, content }) in files.into_iter().zip(scanned) {
            self.links.remove(&file);
            self.links.extend(is_link.then(|| file.clone()));
            let reported = self.unreadable.remove(&file).is_some();
            match content {
                None => {}
                Some(Ok((name, digest, stamp, weights))) => {
                    let document = index.insert(file.clone(), weights);
                    self.files.insert(file, Indexed { name, digest, stamp, document });
                }
                Some(Err(error)) => {
                    if !reported {
                        tracing::warn!("{error:#}");
                    }
                    self.unreadable.insert(file, format!("{error:#}"));
                }
            }
        }
    }

    /// `None` for any file that is not one of its entries.
    pub fn read(&self, file: &Path) -> Option<Entry> {
        let (file, known) = self.files.get_key_value(file)?;
        Entry::read_as_of(file, known.stamp.0).ok()
    }

    /// What `quote` makes of `reference`, or made of it before.
    pub fn quoted(
        &mut self,
        reference: &str,
        quote: impl FnOnce(&Self) -> Option<String>,
    ) -> Option<Arc<str>> {
        if let Some(known) = self.quotes.get(reference) {
            return Some(known.clone());
        }
        if self.quotes.len() == MAX_QUOTES {
            self.quotes.clear();
        }
        let quoted = Arc::<str>::from(quote(self)?);
        self.quotes.insert(reference.to_owned(), quoted.clone());
        Some(quoted)
    }

    pub fn problems(&self) -> Vec<String> {
        self.unreadable.values().cloned().collect()
    }

    /// The `limit` entries that were written last, newest first.
    pub fn newest(&self, limit: usize) -> Vec<Entry> {
        let mut files: Vec<_> = self.files.iter().map(|(file, it)| (it.stamp.0, file)).collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        files.into_iter().take(limit).filter_map(|(_, file)| self.read(file)).collect()
    }

    /// The files in `folders` that have exactly this name, or failing that another spelling of it.
    pub fn named(&self, name: &str, folders: &[PathBuf]) -> BTreeSet<PathBuf> {
        let matching = |is_it: &dyn Fn(&str) -> bool| -> BTreeSet<_> {
            let files = self.files.iter().filter(|(_, it)| is_it(&it.name)).map(|(file, _)| file);
            let files = files.filter(|file| folders.iter().any(|it| file.parent() == Some(it)));
            files.map(|file| file.to_path_buf()).collect()
        };
        let (exact, folded) = (matching(&|it| it == name.trim()), fold(name));
        if exact.is_empty() { matching(&|it| fold(it) == folded) } else { exact }
    }

    /// A near miss is suggested, never acted on.
    pub fn missing(&self, name: &str) -> anyhow::Error {
        let near = self.index.search(name, 1).first().and_then(|file| self.read(file));
        let advice = near.map(|near| format!("; the closest is `{}`", near.name));
        anyhow::anyhow!("no memory is named `{name}`{}", advice.unwrap_or_default())
    }
}

/// What a look at one file found.
#[derive(Default)]
struct ScannedFile {
    is_link: bool,
    /// The entry's name, digest, stamp and terms. `None` if the file is gone, or is no entry.
    content: Option<Result<(String, Digest, Stamp, Weights)>>,
}

impl ScannedFile {
    fn of(path: &Path, scale: &Scale) -> Self {
        let file = path.file_name().unwrap_or_default();
        let is_markdown = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
        if !is_markdown || file.as_encoded_bytes().starts_with(b".") {
            return Self::default();
        }
        let Ok(metadata) = path.symlink_metadata() else { return Self::default() };
        let is_link = metadata.is_symlink();
        let content = if is_link { stamp(path) } else { stamp_of(&metadata) }.map(|stamp| {
            let entry = Entry::read_as_of(path, stamp.0)?;
            let weights = scale.weigh(&entry.search_text());
            let digest = Digest::of(&entry.prose());
            Ok((entry.name, digest, stamp, weights))
        });
        Self { is_link, content }
    }
}

/// In the order of `files`. The first turn waits for the whole folder, so every core takes a share.
fn read_all(files: &[Arc<Path>]) -> Vec<ScannedFile> {
    let read = |files: &[Arc<Path>]| {
        let scale = Scale::default();
        Vec::from_iter(files.iter().map(|file| ScannedFile::of(file, &scale)))
    };
    if files.len() <= MIN_FILES_PER_THREAD {
        return read(files);
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let shares = files.chunks(files.len().div_ceil(cores).max(MIN_FILES_PER_THREAD));
    thread::scope(|scope| {
        let readers: Vec<_> = shares.map(|share| scope.spawn(move || read(share))).collect();
        let joined = readers.into_iter().map(|reader| reader.join());
        joined.flat_map(|share| share.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

fn stamp(path: &Path) -> Option<Stamp> {
    stamp_of(&path.metadata().ok()?)
}

/// `None` for anything but a regular file.
fn stamp_of(metadata: &fs::Metadata) -> Option<Stamp> {
    metadata.is_file().then(|| (metadata.modified().ok(), metadata.len()))
}
