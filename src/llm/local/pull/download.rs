//! Downloads one file: resumed where it broke off, and named only once its checksum is right.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use http::header::{CONTENT_RANGE, RANGE};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use ring::digest::{self, SHA256};
use tokio::fs;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::sources::{READ_TIMEOUT, Sources};

/// How often a connection that breaks is opened again before giving up.
const RETRIES: usize = 3;

/// The files that make up a model.
pub struct Listing {
    pub files: Vec<Remote>,
    pub projector: Option<Remote>,
    /// Its default settings and system prompt.
    pub defaults: Vec<Remote>,
    /// Whether they are safetensors, to be converted, and not GGUF.
    pub converts: bool,
}

pub struct Remote {
    /// Its name in the model's folder.
    pub name: String,
    pub url: String,
    pub headers: HeaderMap,
    pub size: u64,
    /// In hexadecimal.
    pub sha256: Option<String>,
    /// What to tell a user who is refused.
    pub if_refused: &'static str,
}

enum Transfer {
    Whole,
    Broken(anyhow::Error),
}

impl Remote {
    /// Named after the checksum, so that parts of two versions of a file are never joined.
    fn partial(&self, folder: &Path) -> PathBuf {
        let sum = self.sha256.iter().flat_map(|sum| sum.chars()).filter(char::is_ascii_hexdigit);
        folder.join(format!("{}.{}.part", self.name, sum.take(12).collect::<String>()))
    }

    /// How much of the file an earlier try has left in `folder`.
    pub fn bytes_in(&self, folder: &Path) -> u64 {
        let length = |path: PathBuf| Some(path.metadata().ok()?.len()).filter(|&n| n <= self.size);
        length(folder.join(&self.name)).or_else(|| length(self.partial(folder))).unwrap_or(0)
    }

    pub async fn download(
        &self,
        sources: &Sources,
        folder: &Path,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<()> {
        let (target, partial) = (folder.join(&self.name), self.partial(folder));
        if fs::metadata(&target).await.is_ok_and(|file| file.len() == self.size) {
            // Checked again below, since the file may have changed at its source.
            fs::rename(&target, &partial).await?;
        }
        let mut retries = 0;
        while let Transfer::Broken(error) = self.fetch_rest(sources, &partial, progress).await? {
            if retries == RETRIES {
                bail!(
                    "the download of {} was interrupted ({error:#}); pull again to resume it",
                    self.name
                );
            }
            retries += 1;
        }
        if let Some(expected) = &self.sha256 {
            let path = partial.clone();
            let actual = tokio::task::spawn_blocking(move || sha256(&path)).await??;
            if !actual.eq_ignore_ascii_case(expected) {
                fs::remove_file(&partial).await?;
                bail!(
                    "{} has the wrong checksum ({actual}, not {expected}) and was deleted; pull again",
                    self.name
                );
            }
        }
        progress(self.size);
        Ok(fs::rename(&partial, &target).await?)
    }

    async fn fetch_rest(
        &self,
        sources: &Sources,
        partial: &Path,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Transfer> {
        let cannot_write = || format!("cannot write {}", partial.display());
        let file = fs::OpenOptions::new().create(true).append(true).open(partial).await;
        let file = file.with_context(cannot_write)?;
        let mut done = file.metadata().await?.len();
        if done == self.size {
            return Ok(Transfer::Whole);
        }
        let mut headers = self.headers.clone();
        if (1..self.size).contains(&done) {
            headers.insert(RANGE, format!("bytes={done}-").try_into()?);
        }
        let response = match sources.get(&self.url, headers).await {
            Ok(response) => response,
            Err(error) => return Ok(Transfer::Broken(error)),
        };
        let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        let resumes = range.is_some_and(|range| range.starts_with(&format!("bytes {done}-")));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if resumes => {}
            StatusCode::OK => {
                file.set_len(0).await.with_context(cannot_write)?;
                done = 0;
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(self.if_refused),
            status if status.is_server_error() => return Ok(Transfer::Broken(anyhow!(status))),
            status => bail!("the server answered {status} for {}", self.name),
        }

        let (mut body, mut file) = (response.into_body(), BufWriter::with_capacity(1 << 20, file));
        let outcome = loop {
            progress(done);
            let frame = match tokio::time::timeout(READ_TIMEOUT, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) if done == self.size => break Transfer::Whole,
                Ok(None) => {
                    break Transfer::Broken(anyhow!("it ended at byte {done} of {}", self.size));
                }
                Ok(Some(Err(error))) => break Transfer::Broken(error.into()),
                Err(_) => break Transfer::Broken(anyhow!("the server stopped sending")),
            };
            let Some(data) = frame.data_ref() else { continue };
            done += data.len() as u64;
            if done > self.size {
                fs::remove_file(partial).await?;
                bail!("{} is larger than the {} bytes that were announced", self.name, self.size);
            }
            file.write_all(data).await.with_context(cannot_write)?;
        };
        file.flush().await.with_context(cannot_write)?;
        file.get_ref().sync_all().await.with_context(cannot_write)?;
        Ok(outcome)
    }
}

fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut sum) = (std::fs::File::open(path)?, digest::Context::new(&SHA256));
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => {
                return Ok(sum
                    .finish()
                    .as_ref()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect());
            }
            read => sum.update(&buffer[..read]),
        }
    }
}
