//! `people/chats.json`: who reads each chat, and what clients last said of each account.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::paths;

const VERSION: u32 = 1;

/// What a client says of a speaker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub id: String,
    pub guest: bool,
    /// It is an account in a chat app, and not a login on this machine.
    pub in_chat: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readers {
    Account(String),
    Group(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chats {
    version: u32,
    accounts: Vec<Claim>,
    chats: BTreeMap<String, Readers>,
}

impl Chats {
    pub fn read(path: &Path) -> Result<Self> {
        let text = match paths::read_text(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text?,
        };
        let file = path.display();
        let chats: Self = serde_json::from_str(&text).with_context(|| {
            format!("{file} is damaged: mend or delete it, and restart the chat plugins")
        })?;
        ensure!(chats.version <= VERSION, "{file} was written by a newer CrabTalk: upgrade");
        Ok(chats)
    }

    pub fn readers(&self, chat: &str) -> Option<&Readers> {
        self.chats.get(chat)
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Readers)> {
        self.chats.iter()
    }

    pub fn accounts(&self) -> &[Claim] {
        &self.accounts
    }

    pub fn knows(&self, account: &str) -> bool {
        self.accounts.iter().any(|claim| claim.id == account)
    }

    /// An account that nobody has vouched for is a guest's.
    pub fn claim(&self, account: &str) -> Claim {
        let known = self.accounts.iter().find(|claim| claim.id == account).cloned();
        known.unwrap_or_else(|| Claim { id: account.to_owned(), guest: true, in_chat: true })
    }

    /// Writes the file only if this is news.
    pub fn record(
        &mut self,
        path: &Path,
        chat: String,
        readers: Readers,
        claim: Claim,
    ) -> Result<()> {
        if self.chats.get(&chat) == Some(&readers) && self.accounts.contains(&claim) {
            return Ok(());
        }
        self.accounts.retain(|known| known.id != claim.id);
        self.accounts.push(claim);
        self.chats.insert(chat, readers);
        self.version = VERSION;
        Ok(paths::write_atomic(path, serde_json::to_vec_pretty(self)?)?)
    }
}
