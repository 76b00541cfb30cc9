//! Sequences that have left the KV cache, kept on disk: reading one back is far quicker than reading
//! its tokens again.
//!
//! A file is llama.cpp's own, and is named `MODEL-VERSION-OWNER-CHECKSUM`. The version covers the model's
//! files and every setting that changes what a sequence holds.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use llama_cpp_2::LlamaStateSeqFlags;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::token::LlamaToken;

use super::{ModelFile, Options};
use crate::paths::{create_private_dir, free_space};

/// Fewer tokens are soon read again.
const MIN_TOKENS: usize = 512;
/// Two sequences that part no earlier than this before an end count as one.
pub const SLACK: usize = 256;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Saved {
    folder: PathBuf,
    /// `MODEL-VERSION-`
    prefix: String,
    limit: u64,
    sequences: Vec<Sequence>,
}

#[derive(Clone)]
pub struct Sequence {
    path: PathBuf,
    owner: Owner,
    pub tokens: Vec<LlamaToken>,
}

/// Whose requests may share a sequence.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Owner(u64);

impl Owner {
    pub fn named(name: &str) -> Self {
        let sum = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
        Self(sum.as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes))
    }
}

pub fn common_prefix(a: &[LlamaToken], b: &[LlamaToken]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Saved {
    /// Deletes what was saved for another version of the model.
    pub fn open(folder: PathBuf, file: &ModelFile, options: &Options) -> Self {
        let model = hash(&file.weights.path);
        let prefix =
            format!("{model}-{}-", hash((file, options.kv_cache, env!("CARGO_PKG_VERSION"))));
        let mut saved = Self { folder, prefix, limit: options.disk_cache, sequences: Vec::new() };
        saved.trim(0);
        for entry in fs::read_dir(&saved.folder).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if let Some((owner, _)) =
                name.strip_prefix(&saved.prefix).and_then(|it| it.split_once('-'))
                && let Ok(owner) = u64::from_str_radix(owner, 16).map(Owner)
                && let Ok(tokens) = read_tokens(&path)
            {
                saved.sequences.push(Sequence { path, owner, tokens });
            } else if name.starts_with(&model) {
                let _ = fs::remove_file(path);
            }
        }
        saved
    }

    pub fn sequences(&self, owner: Owner) -> impl Iterator<Item = &Sequence> {
        self.sequences.iter().filter(move |sequence| sequence.owner == owner)
    }

    /// Saves the sequence in `slot`, if it is worth a file and the limit allows one.
    pub fn save(
        &mut self,
        context: &LlamaContext,
        slot: usize,
        owner: Owner,
        tokens: &[LlamaToken],
    ) {
        let shared = |old: &Sequence| common_prefix(&old.tokens, tokens) + SLACK;
        let is_saved = |old: &Sequence| shared(old) > tokens.len() && touch(&old.path);
        if tokens.len() < MIN_TOKENS || self.sequences(owner).any(is_saved) {
            return;
        }
        let size = context.state_seq_get_size_ext(slot as i32, LlamaStateSeqFlags::empty()) as u64
            + 4 * tokens.len() as u64;
        if size > self.limit {
            return;
        }
        for earlier in self
            .sequences
            .extract_if(.., |old| old.owner == owner && shared(old) > old.tokens.len())
        {
            let _ = fs::remove_file(earlier.path);
        }
        self.trim(size);
        match self.write(owner, size, |file| {
            Ok(context.state_seq_save_file(file, slot as i32, tokens)?)
        }) {
            Ok(path) => self.sequences.push(Sequence { path, owner, tokens: tokens.to_vec() }),
            Err(error) => tracing::warn!("cannot save a model's context: {error:#}"),
        }
    }

    /// The checksum stands in for a sync, which would hold up the model.
    fn write(
        &self,
        owner: Owner,
        size: u64,
        fill: impl FnOnce(&Path) -> Result<usize>,
    ) -> Result<PathBuf> {
        create_private_dir(&self.folder)?;
        ensure!(size <= free_space(&self.folder) / 4, "the disk is nearly full");
        let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        fill(draft.path())?;
        let path = self.path_for(owner, draft.path())?;
        draft.persist(&path)?;
        Ok(path)
    }

    /// Whether the file is as it was written. One that is not is forgotten.
    pub fn verify(&mut self, sequence: &Sequence) -> bool {
        let is_whole =
            self.path_for(sequence.owner, &sequence.path).is_ok_and(|path| path == sequence.path);
        if !(is_whole && touch(&sequence.path)) {
            let _ = fs::remove_file(&sequence.path);
            self.sequences.retain(|other| other.path != sequence.path);
        }
        is_whole
    }

    fn path_for(&self, owner: Owner, file: &Path) -> Result<PathBuf> {
        let mut file = BufReader::with_capacity(1 << 18, File::open(file)?);
        let mut checksum = crc32fast::Hasher::new();
        while let bytes @ [_, ..] = file.fill_buf()? {
            checksum.update(bytes);
            let length = bytes.len();
            file.consume(length);
        }
        Ok(self.folder.join(format!("{}{:016x}-{:08x}", self.prefix, owner.0, checksum.finalize())))
    }

    /// Deletes the files, of any model, that are too old or leave no room for `incoming` bytes.
    fn trim(&mut self, incoming: u64) {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
            Some((age, metadata.len(), entry.path()))
        };
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.filter_map(describe).collect();
        files.sort();
        let mut total = incoming;
        for (age, size, path) in files {
            total += size;
            if total > self.limit || age > MAX_AGE {
                let _ = fs::remove_file(&path);
                self.sequences.retain(|sequence| sequence.path != path);
            }
        }
    }
}

impl Sequence {
    /// Fails if the cache has no room, and leaves `slot` empty then.
    pub fn load(&self, context: &mut LlamaContext, slot: usize) -> bool {
        let loaded = context.state_seq_load_file(&self.path, slot as i32, self.tokens.len());
        loaded.is_ok_and(|(tokens, _)| tokens == self.tokens)
    }
}

/// Marks a file as just used, if it is still there.
fn touch(path: &Path) -> bool {
    let file = File::options().append(true).open(path);
    file.and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}

/// The file begins with a mark, a version, and the tokens after their count.
fn read_tokens(path: &Path) -> Result<Vec<LlamaToken>> {
    let (mut file, mut start, mut bytes) = (File::open(path)?, [[0; 4]; 3], Vec::new());
    file.read_exact(start.as_flattened_mut())?;
    let count = u32::from_le_bytes(start[2]);
    ensure!(count < 1 << 22, "it is damaged");
    file.take(4 * u64::from(count)).read_to_end(&mut bytes)?;
    Ok(bytes.as_chunks().0.iter().map(|word| LlamaToken(i32::from_le_bytes(*word))).collect())
}

fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
