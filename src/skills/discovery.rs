//! Finds every `SKILL.md` in our own folders, in those of other tools, and in the project's.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::skill::MANIFEST;
use super::{Listed, Origin};
use crate::config::Config;
use crate::paths::{self, Home};

const OTHER_TOOLS: [&str; 4] = ["agents", "claude", "codex", "openclaw"];
const IN_PROJECT: [&str; 2] = [".agents/skills", ".claude/skills"];
const DEPTH: usize = 8;

pub struct Root {
    folder: PathBuf,
    origin: Origin,
    /// No link may lead out of this folder.
    bounds: Option<PathBuf>,
}

/// In order of precedence.
pub fn roots(home: &Home, config: &Config) -> Vec<Root> {
    let mut roots = vec![Root::new(home.skills(), Origin::Local)];
    roots.extend(config.packages.iter().filter_map(|package| {
        Some(Root::new(package.repo.clone()?, Origin::Package(package.id.clone())))
    }));
    roots.extend(OTHER_TOOLS.into_iter().map(|tool| {
        let folder = home.user().join(format!(".{tool}")).join("skills");
        Root::new(folder, Origin::External(tool))
    }));
    roots
}

/// They come last, so that a cloned repository cannot replace a skill of the user's.
pub fn add_project(roots: &mut Vec<Root>, cwd: &Path) {
    let folders = paths::project_folders(cwd);
    let candidates = folders.iter().flat_map(|folder| IN_PROJECT.map(|name| folder.join(name)));
    for folder in candidates.filter(|folder| folder.is_dir()) {
        let Some(bounds) = folders.last().and_then(|root| root.canonicalize().ok()) else { return };
        if roots.iter().all(|root| root.folder != folder) {
            roots.push(Root { bounds: Some(bounds), ..Root::new(folder, Origin::Project) });
        }
    }
}

/// In order of precedence, names that are taken twice included.
pub fn scan(roots: &[Root], disabled: &[String]) -> Vec<Listed> {
    let mut skills = Vec::new();
    for root in roots.iter().filter(|root| root.folder.is_dir()) {
        root.walk(&root.folder, 0, &mut HashSet::new(), &mut skills);
    }
    for skill in &mut skills {
        skill.enabled = !disabled.iter().any(|entry| skill.is_covered_by(entry));
    }
    skills
}

impl Root {
    fn new(folder: PathBuf, origin: Origin) -> Self {
        Self { folder, origin, bounds: None }
    }

    /// Where `path` leads, if it may.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let is_within = |real: &PathBuf| self.bounds.iter().all(|bounds| real.starts_with(bounds));
        path.canonicalize().ok().filter(is_within)
    }

    fn walk(
        &self,
        folder: &Path,
        depth: usize,
        seen: &mut HashSet<PathBuf>,
        skills: &mut Vec<Listed>,
    ) {
        if depth > DEPTH || !self.resolve(folder).is_some_and(|real| seen.insert(real)) {
            return;
        }
        let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        if let Some(file) =
            entries.iter().find(|file| file.file_name().eq_ignore_ascii_case(MANIFEST))
        {
            if self.bounds.is_none() || self.resolve(&file.path()).is_some() {
                skills.push(Listed::read(file.path(), self.origin.clone()));
            }
            // What lies below a skill is its own, but a repository can be a skill and hold more.
            if depth > 0 {
                return;
            }
        }
        // People link skills into their own folders. A stranger's link could lead anywhere.
        let follows_links = !matches!(self.origin, Origin::Package(_));
        for entry in entries {
            let name = entry.file_name();
            let skipped = name.as_encoded_bytes().starts_with(b".") || name == "node_modules";
            let enters = |kind: fs::FileType| kind.is_dir() || (follows_links && kind.is_symlink());
            if !skipped && entry.file_type().is_ok_and(enters) {
                self.walk(&entry.path(), depth + 1, seen, skills);
            }
        }
    }
}
