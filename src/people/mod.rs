//! Who a speaker is, and whose memories, conversations, jobs and folder a turn may use.
//!
//! That follows from who reads the chat, not from who wrote the prompt: whatever a turn finds stays
//! in its conversation.

mod chats;
mod space;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::Mutex;

use crate::blocking;
use crate::config::{self, Config};
use crate::event::{Person, Role};
use crate::paths::Home;
pub use chats::Claim;
use chats::{Chats, Readers};
pub use space::{Holder, Space};

/// Starts the account of a key that calls an agent as a model.
pub const KEY_ACCOUNT: &str = "key:";

#[derive(Clone)]
pub struct People {
    home: Home,
    /// Read at the first use.
    chats: Arc<Mutex<Option<Chats>>>,
}

/// The config overrules a client. Once it lists the owner's accounts, no other chat account is theirs.
pub fn identify(config: &Config, claim: &Claim) -> Person {
    let is_owner = match config.person_with(&claim.id) {
        Some((_, listed)) => listed.owner,
        None => {
            let mut owners = config.owner().into_iter().flat_map(|(_, owner)| &owner.accounts);
            let lists_owner = owners.any(|account| !account.starts_with(KEY_ACCOUNT));
            !(claim.guest || claim.in_chat && lists_owner)
        }
    };
    Person { id: claim.id.clone(), role: if is_owner { Role::Owner } else { Role::Guest } }
}

/// A speaker's name and table in the config, if they have one.
pub fn listed<'a>(config: &'a Config, person: &Person) -> Option<(&'a String, &'a config::Person)> {
    config.person_with(&person.id).or_else(|| config.owner().filter(|_| person.role == Role::Owner))
}

fn holder(config: &Config, claim: &Claim) -> Holder {
    match (identify(config, claim).role, config.person_with(&claim.id)) {
        (Role::Owner, _) => Holder::Owner,
        (Role::Guest, Some((_, listed))) => Holder::Guest(listed.accounts.clone()),
        (Role::Guest, None) => Holder::Guest(vec![claim.id.clone()]),
    }
}

impl People {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), chats: Arc::default() }
    }

    /// Records who reads `chat`, so that a job or a terminal that writes there later is bound by it.
    pub async fn note(
        &self,
        config: Arc<Config>,
        chat: String,
        claim: Claim,
        group: Option<String>,
    ) -> Result<()> {
        let path = self.home.chats();
        self.with_chats(move |chats| {
            let is_another = |account: &String| {
                *account != claim.id
                    && holder(&config, &chats.claim(account)) != holder(&config, &claim)
            };
            let readers = match (group, chats.readers(&chat)) {
                (Some(group), _) => Readers::Group(group),
                (None, Some(Readers::Group(known))) => Readers::Group(known.clone()),
                // A second person speaks in it, so it is a group whatever its client says.
                (None, Some(Readers::Account(it))) if is_another(it) => {
                    Readers::Group(chat.clone())
                }
                (None, _) => Readers::Account(claim.id.clone()),
            };
            chats.record(&path, chat, readers, claim)
        })
        .await
    }

    /// What a turn that `person` begins in `chat` may use.
    pub async fn space(&self, config: Arc<Config>, chat: &str, person: &Person) -> Result<Space> {
        let (home, chat) = (self.home.clone(), chat.to_owned());
        let speaker =
            Claim { id: person.id.clone(), guest: person.role == Role::Guest, in_chat: false };
        self.with_chats(move |chats| {
            let of = |readers: &Readers| match readers {
                Readers::Group(id) => Holder::Group(id.clone()),
                Readers::Account(id) => holder(&config, &chats.claim(id)),
            };
            let of_chat = chats.readers(&chat).map(of);
            let held_by = match (&of_chat, holder(&config, &speaker)) {
                (Some(group @ Holder::Group(_)), _) => group.clone(),
                (Some(reader), Holder::Owner) => reader.clone(),
                (_, speaker) => speaker,
            };
            let accounts = held_by.accounts(&config);
            // A client that names no speaker may serve many people, each under a sender of their own.
            if held_by == Holder::Owner && of_chat.is_none() && !accounts.contains(&chat) {
                let mut space = Space::new(&home, held_by, &accounts, [chat].into());
                space.is_presumed = true;
                return Ok(space);
            }
            let noted = chats.all().filter(|(_, readers)| of(readers) == held_by).map(|it| it.0);
            // An account's private chat has the account's name.
            let unnoted = accounts.iter().filter(|account| chats.readers(account).is_none());
            let theirs = noted.chain(unnoted).cloned().collect();
            Ok(Space::new(&home, held_by, &accounts, theirs))
        })
        .await
    }

    /// The space of a person or a group, by a name in the config, an account or a group's id.
    pub async fn find(&self, config: Arc<Config>, name: String) -> Result<Space> {
        let home = self.home.clone();
        self.with_chats(move |chats| {
            let is_known = |readers: Readers| chats.all().any(|(_, it)| *it == readers);
            let held_by = match config.people.get(&name) {
                Some(person) if person.owner => Holder::Owner,
                Some(person) => Holder::Guest(person.accounts.clone()),
                None if is_known(Readers::Group(name.clone())) => Holder::Group(name),
                None if config.person_with(&name).is_some() || chats.knows(&name) => {
                    holder(&config, &chats.claim(&name))
                }
                None => bail!(
                    "{name:?} is no name under [people], nor an account or a group in {}",
                    home.chats().display()
                ),
            };
            Ok(Space::of(&home, &config, held_by))
        })
        .await
    }

    /// The accounts that a client has named, and the ids of the groups.
    pub async fn known(&self) -> Result<(Vec<Claim>, BTreeSet<String>)> {
        self.with_chats(|chats| {
            let groups = chats.all().filter_map(|(_, readers)| match readers {
                Readers::Group(id) => Some(id.clone()),
                Readers::Account(_) => None,
            });
            Ok((chats.accounts().to_vec(), groups.collect()))
        })
        .await
    }

    async fn with_chats<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Chats) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut held = self.chats.lock().await;
        blocking::here(|| {
            let mut chats = held.take().map_or_else(|| Chats::read(&self.home.chats()), Ok)?;
            // After a failure the file is read again, as it may lack a change.
            let done = work(&mut chats)?;
            *held = Some(chats);
            Ok(done)
        })
    }
}
