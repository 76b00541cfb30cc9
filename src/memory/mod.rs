//! What an agent remembers between conversations: Markdown entries and the `MEMORY.md` overview.
//!
//! The files are the only truth. An index is built on first use and catches up with them at each
//! use, so an edit by hand or by another process needs no reload.

mod catalog;
mod entry;
mod history;
mod meaning;
mod overview;
mod pieces;
mod ranking;
mod shelf;
mod vectors;
mod watch;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Config;
use crate::paths::Home;
use crate::people::{Holder, Space};
use catalog::SharedCatalog;
pub use entry::Entry;
pub use history::{History, Passage};
pub use meaning::{Embedded, Embedder};
use shelf::Folders;
pub use shelf::{Access, Quotes, Shelf};

/// Everyone's memories. They are read and written through a [`Shelf`].
#[derive(Clone)]
pub struct Memory {
    home: Home,
    /// By the first of its folders.
    catalogs: Arc<Mutex<HashMap<PathBuf, (Folders, SharedCatalog)>>>,
}

impl Memory {
    /// Reads nothing.
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), catalogs: Arc::default() }
    }

    pub fn owners(&self) -> Shelf {
        self.open(Space::of(&self.home, &Config::default(), Holder::Owner), Access::default())
    }

    /// Each shelf has an index of just the folders that it may read, so no search needs a filter.
    pub fn open(&self, space: Space, access: Access) -> Shelf {
        let folders = Folders::new(&self.home, &space, access.local_only);
        let fresh = || (folders.clone(), SharedCatalog::new(&folders.own(), folders.entries()));
        let mut catalogs = self.catalogs.lock();
        let held = catalogs.entry(folders.own()).or_insert_with(fresh);
        if held.0 != folders {
            *held = fresh();
        }
        Shelf::new(self.home.clone(), space, access, folders, held.1.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn memory() -> (tempfile::TempDir, Shelf) {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::new(&Home::new(folder.path(), folder.path())).owners();
        (folder, memory)
    }

    async fn found(memory: &Shelf, query: &str) -> Vec<String> {
        memory.recall(query, 5).await.unwrap().into_iter().map(|entry| entry.name).collect()
    }

    #[tokio::test]
    async fn every_way_of_changing_a_file_is_seen_at_the_next_use() {
        let (root, memory) = memory();
        let entries = root.path().join("memory").join("entries");
        assert!(found(&memory, "tea").await.is_empty());

        fs::create_dir_all(&entries).unwrap();
        fs::write(entries.join("drink.md"), "Likes tea.").unwrap();
        assert_eq!(found(&memory, "tea").await, ["drink"]);

        fs::write(entries.join("drink.md"), "Likes coffee.").unwrap();
        assert!(found(&memory, "tea").await.is_empty());

        fs::rename(entries.join("drink.md"), entries.join("cup.md")).unwrap();
        assert_eq!(found(&memory, "coffee").await, ["cup"]);

        fs::rename(entries.parent().unwrap(), root.path().join("backup")).unwrap();
        fs::create_dir_all(&entries).unwrap();
        fs::write(entries.join("restored.md"), "Coffee, black.").unwrap();
        assert_eq!(found(&memory, "coffee").await, ["restored"]);

        fs::remove_dir_all(&entries).unwrap();
        assert!(found(&memory, "coffee").await.is_empty());
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn an_entry_that_is_a_link_follows_its_target() {
        let (root, memory) = memory();
        let target = root.path().join("notes.md");
        memory.remember("other", "", "Unrelated.").await.unwrap();
        fs::write(&target, "Likes tea.").unwrap();
        std::os::unix::fs::symlink(
            &target,
            root.path().join("memory").join("entries").join("link.md"),
        )
        .unwrap();
        assert_eq!(found(&memory, "tea").await, ["link"]);
        fs::write(&target, "Likes coffee.").unwrap();
        assert_eq!(found(&memory, "coffee").await, ["link"]);
    }

    #[tokio::test]
    async fn any_name_gets_a_file_of_its_own_inside_the_folder() {
        let (root, memory) = memory();
        let long = "长".repeat(60);
        let names = ["C++", "C#", "c", "../../config", "?!", "\"quoted\"", "Day: Friday", &long];
        for name in names {
            assert!(!memory.remember(name, "", name).await.unwrap());
        }
        for name in names {
            assert_eq!(memory.get(name).await.unwrap().content, name);
        }
        assert_eq!(
            fs::read_dir(root.path().join("memory").join("entries")).unwrap().count(),
            names.len()
        );
    }

    #[tokio::test]
    async fn a_question_after_a_long_paste_is_part_of_the_query() {
        let (_root, memory) = memory();
        memory.remember("kiln", "", "Fire at 1240 degrees.").await.unwrap();
        let message = format!("{} How hot is the kiln?", "日志 line\n".repeat(5_000));
        assert!(
            memory.quotes(memory.auto_recall(&message, 5).await).await["kiln.md"].contains("1240")
        );
    }
}
