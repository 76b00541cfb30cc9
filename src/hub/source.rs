//! A package's repository: cloning it, and what is found inside.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::WalkBuilder;

use super::Progress;
use super::command::git;
use super::manifest::Package;

/// Clones the package's repository into `folder`, which is empty.
pub async fn clone(package: &Package, folder: &Path, progress: &Progress) -> Result<()> {
    let url = &package.repository;
    progress.step(format!("Cloning {url}")).await;
    let mut args = vec!["clone", "--quiet", "--no-local", "--depth", "1"];
    args.extend(package.branch.iter().flat_map(|branch| ["--branch", branch]));
    args.extend(["--", url, "."]);
    git(folder, &args).await.with_context(|| format!("cannot clone {url}"))?;
    let clone = folder.canonicalize()?;
    for link in tokio::task::spawn_blocking(move || remove_outward_links(&clone)).await?? {
        progress
            .warn(format!("left out {}, a link that leads outside the repository", link.display()))
            .await;
    }
    Ok(())
}

pub async fn commit(clone: &Path) -> Option<String> {
    git(clone, &["rev-parse", "HEAD"]).await.ok()
}

/// Through such a link, a prompt or a skill could be any file of the user's. One that dangles
/// goes too, unless it cannot climb: its target may appear later.
fn remove_outward_links(clone: &Path) -> Result<Vec<PathBuf>> {
    let mut removed = Vec::new();
    for entry in WalkBuilder::new(clone).standard_filters(false).build() {
        let link = entry?.into_path();
        let Ok(target) = link.read_link() else { continue };
        let depth = link.strip_prefix(clone)?.components().count() - 1;
        let climbs =
            target.components().filter(|part| *part == std::path::Component::ParentDir).count();
        let stays = match link.canonicalize() {
            Ok(real) => real.starts_with(clone) && climbs <= depth,
            Err(_) => climbs == 0,
        };
        if target.has_root() || !stays {
            fs::remove_file(&link)?;
            removed.push(link.strip_prefix(clone)?.to_owned());
        }
    }
    Ok(removed)
}

/// The folders that hold a skill, relative to `clone`. A skill's own subfolders do not count.
pub fn skills(clone: &Path) -> Vec<PathBuf> {
    let is_skill = |folder: &Path| folder.join("SKILL.md").is_file();
    let root = clone.to_owned();
    let mut walk = WalkBuilder::new(clone);
    walk.standard_filters(false).hidden(true).sort_by_file_name(Ord::cmp).filter_entry(
        move |entry| {
            let inside_skill =
                entry.path().parent().is_some_and(|parent| parent != root && is_skill(parent));
            entry.file_name() != "node_modules" && !inside_skill
        },
    );
    let folders =
        walk.build().flatten().map(ignore::DirEntry::into_path).filter(|folder| is_skill(folder));
    folders.filter_map(|folder| Some(folder.strip_prefix(clone).ok()?.to_owned())).collect()
}

/// The agents that a prompt file alone defines.
pub fn agents(clone: &Path) -> impl Iterator<Item = String> + use<> {
    let files = clone.join("agents").read_dir().into_iter().flatten().flatten();
    files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".md")?.to_owned()))
}
