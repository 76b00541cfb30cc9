//! The hub: a git repository of package manifests, and installing what they describe.
//!
//! A package is installed when its manifest is in `packages/`; the config loader does the rest.
//! Everything an install changes is first noted in a journal, so that it can be undone.

mod command;
mod index;
mod install;
mod journal;
mod manifest;
mod plan;
mod remove;
mod source;

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::sync::mpsc;

pub use self::index::{Index, Location};
pub use self::install::SetupPrompt;
use self::manifest::Manifest;
pub use self::plan::Plan;
pub use self::remove::remove;
use crate::paths::{self, Home};
use crate::protocol::wire::ErrorMsg;

const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// `scope/name`, where neither part can name another folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PackageId {
    scope: String,
    name: String,
}

/// A package as a listing shows it.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub name: String,
    pub description: String,
    pub repository: String,
    pub installed: bool,
    /// The commit of its repository that is installed.
    pub commit: Option<String>,
    /// Known only once it is installed.
    pub skills: usize,
    pub mcps: usize,
}

#[derive(Debug)]
pub enum Report {
    Step(String),
    Warning(String),
    /// A line from a set-up script or from cargo.
    Output(String),
}

/// Where an operation says what it is doing. Nobody has to listen.
#[derive(Clone)]
pub struct Progress(mpsc::Sender<Report>);

impl Progress {
    pub fn channel() -> (Self, mpsc::Receiver<Report>) {
        let (sender, receiver) = mpsc::channel(64);
        (Self(sender), receiver)
    }

    pub async fn report(&self, report: Report) {
        let _ = self.0.send(report).await;
    }

    pub async fn step(&self, message: impl Into<String>) {
        self.report(Report::Step(message.into())).await;
    }

    async fn warn(&self, message: impl Into<String>) {
        self.report(Report::Warning(message.into())).await;
    }
}

/// The installed packages. One whose manifest does not parse is listed with the reason.
pub fn installed(home: &Home) -> Vec<Listing> {
    let listing = |(id, file): (PackageId, PathBuf)| match Manifest::read(&file) {
        Ok(manifest) => Listing::new(home, &id, &manifest),
        Err(error) => Listing {
            description: format!("{error:#}"),
            ..Listing::new(home, &id, &Manifest::default())
        },
    };
    manifests_in(&home.packages()).into_iter().map(listing).collect()
}

/// The readable manifests of all installed packages but `id`.
fn other_packages(home: &Home, id: &PackageId) -> Vec<(PackageId, Manifest)> {
    let others = manifests_in(&home.packages()).into_iter().filter(|(other, _)| other != id);
    others.filter_map(|(other, file)| Some((other, Manifest::read(&file).ok()?))).collect()
}

/// Every `<scope>/<name>.toml` under `folder`, in order.
fn manifests_in(folder: &Path) -> Vec<(PackageId, PathBuf)> {
    let children =
        |dir: &Path| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = children(folder).flat_map(|scope| children(&scope)).collect();
    files.sort();
    let id = |file: &Path| {
        let (scope, name) = (file.parent()?.file_name()?.to_str()?, file.file_name()?.to_str()?);
        format!("{scope}/{}", name.strip_suffix(".toml")?).parse().ok()
    };
    files.into_iter().filter_map(|file| Some((id(&file)?, file))).collect()
}

/// Takes a lock that other processes respect, until the file is dropped.
async fn lock(home: &Home, name: &str, progress: &Progress) -> Result<File> {
    paths::create_private_dir(&home.cache())?;
    let path = home.cache().join(format!("{name}.lock"));
    let file = paths::private_options().write(true).create(true).truncate(false).open(&path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    let pause = Duration::from_millis(100);
    for attempt in 0..LOCK_TIMEOUT.div_duration_f32(pause) as u32 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            Err(TryLockError::WouldBlock) if attempt == 5 => {
                progress.step("Waiting for another hub command").await
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(pause).await,
        }
    }
    bail!(ErrorMsg::new(409, "another hub command is still running: try again when it has ended"))
}

/// Removes a file or a whole folder, if it is there.
fn erase(path: &Path) -> Result<()> {
    let outcome = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    outcome.with_context(|| format!("cannot remove {}", path.display()))
}

impl Listing {
    fn new(home: &Home, id: &PackageId, manifest: &Manifest) -> Self {
        let file = id.manifest_in(&home.packages());
        let installed = Manifest::read(&file).ok();
        let clone = installed.as_ref().and_then(|installed| installed.clone_in(home));
        Self {
            name: id.to_string(),
            description: manifest.package.description.clone(),
            repository: manifest.package.repository.clone(),
            installed: file.exists(),
            commit: installed.and_then(|installed| installed.installed.commit),
            skills: clone.map_or(0, |clone| source::skills(&clone).len()),
            mcps: manifest.mcps.len(),
        }
    }
}

impl PackageId {
    fn manifest_in(&self, folder: &Path) -> PathBuf {
        folder.join(&self.scope).join(format!("{}.toml", self.name))
    }
}

impl FromStr for PackageId {
    type Err = ErrorMsg;

    fn from_str(text: &str) -> Result<Self, ErrorMsg> {
        let plain = |part: &str| {
            part.len() <= 100
                && part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        match text.split_once('/') {
            Some((scope, name)) if plain(scope) && plain(name) => {
                Ok(Self { scope: scope.into(), name: name.into() })
            }
            _ => {
                let advice = "write <scope>/<name>, as `crabtalk hub search` lists them";
                Err(ErrorMsg::new(400, format!("{text:?} is not a package name: {advice}")))
            }
        }
    }
}

impl fmt::Display for PackageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.scope, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_name_cannot_name_another_folder() {
        for name in [
            "../x",
            "a/..",
            "a/b/c",
            "/etc/passwd",
            "a/",
            "a",
            r"a/..\b",
            "-a/b",
            ".git/config",
            "a/b\0",
        ] {
            assert!(name.parse::<PackageId>().is_err(), "{name}");
        }
        assert_eq!("acme/notes.v2".parse::<PackageId>().unwrap().to_string(), "acme/notes.v2");
    }
}
