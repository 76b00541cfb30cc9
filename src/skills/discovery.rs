//! Finds every `SKILL.md` in our own folders and in those of other tools.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::skill::MANIFEST;
use super::{Listed, Origin};
use crate::config::Config;
use crate::paths::Home;

const OTHER_TOOLS: [&str; 3] = ["claude", "codex", "openclaw"];
const DEPTH: usize = 8;

pub struct Root {
    folder: PathBuf,
    origin: Origin,
}

/// In order of precedence.
pub fn roots(home: &Home, config: &Config) -> Vec<Root> {
    let mut roots = vec![Root { folder: home.skills(), origin: Origin::Local }];
    roots.extend(config.packages.iter().filter_map(|package| {
        Some(Root { folder: package.repo.clone()?, origin: Origin::Package(package.id.clone()) })
    }));
    roots.extend(OTHER_TOOLS.into_iter().map(|tool| {
        let folder = home.user().join(format!(".{tool}")).join("skills");
        Root { folder, origin: Origin::External(tool) }
    }));
    roots
}

/// In order of precedence, names that are taken twice included.
pub fn scan(roots: &[Root], disabled: &[String]) -> Vec<Listed> {
    let mut skills = Vec::new();
    for root in roots {
        root.walk(&root.folder, 0, &mut HashSet::new(), &mut skills);
    }
    for skill in &mut skills {
        skill.enabled = !disabled.iter().any(|entry| skill.is_covered_by(entry));
    }
    skills
}

impl Root {
    fn walk(
        &self,
        folder: &Path,
        depth: usize,
        seen: &mut HashSet<PathBuf>,
        skills: &mut Vec<Listed>,
    ) {
        if depth > DEPTH || !folder.canonicalize().is_ok_and(|real| seen.insert(real)) {
            return;
        }
        let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        if let Some(file) =
            entries.iter().find(|file| file.file_name().eq_ignore_ascii_case(MANIFEST))
        {
            skills.push(Listed::read(file.path(), self.origin.clone()));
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
