//! What a turn may reach, given its agents and its chat: models, accounts, memories and a folder.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Error, Runner};
use crate::blocking;
use crate::config::{Agent, DEFAULT_AGENT};
use crate::event::{Person, Role};
use crate::memory::{Access, Embedder, Shelf};
use crate::paths;
use crate::people::{self, Space};
use crate::router::{Account, CallContext, Destinations, RoutedEmbedder};

impl Runner {
    /// For a call by the first agent of `lineage`, whose others delegated to it.
    pub fn call_context(&self, lineage: &[Arc<Agent>], person: Option<&Person>) -> CallContext {
        let mut names = lineage.iter().rev().map(|agent| agent.name.as_str());
        let first = CallContext::agent(names.next().unwrap_or(DEFAULT_AGENT));
        let mut context = names.fold(first, |context, member| context.delegated_to(member));
        let config = self.config.current();
        if let Some((name, _)) = person.and_then(|person| people::listed(&config, person)) {
            context = context.with(Account::Person(name.clone()));
        }
        // Also of the jobs that a key's turn has made, which would else outrun its budget.
        if let Some(key) = person.and_then(|person| person.id.strip_prefix(people::KEY_ACCOUNT)) {
            context.accounts.insert(0, Account::Key(key.to_owned()));
        }
        if lineage.iter().any(|agent| agent.local_only) {
            context.destinations = Destinations::LocalOnly;
        }
        context
    }

    /// The memories of a turn that `person` begins in the chat `sender`.
    pub async fn shelf(
        &self,
        lineage: &[Arc<Agent>],
        sender: &str,
        person: &Person,
    ) -> Result<Shelf, Error> {
        let config = self.config.current();
        let space = self.people.space(config.clone(), sender, person).await?;
        let context = self.call_context(lineage, Some(person));
        let local_only = context.destinations == Destinations::LocalOnly;
        let model = config.system.memory.embedding_model.clone().filter(|it| !it.is_empty());
        let embedder = model.map(|model| {
            Arc::new(RoutedEmbedder { router: self.router.clone(), context, model })
                as Arc<dyn Embedder>
        });
        let guest = (person.role == Role::Guest)
            .then(|| people::listed(&config, person).map_or(&person.id, |(name, _)| name).clone());
        let local_agents = config.agents.values().filter(|agent| agent.local_only);
        let local_agents = local_agents.map(|agent| agent.name.clone()).collect();
        Ok(self.memory.open(space, Access { local_only, local_agents, guest, embedder }))
    }

    /// A guest or a group works in its own folder, whatever was `asked`.
    pub(super) async fn working_folder(
        &self,
        space: &Space,
        asked: Option<PathBuf>,
    ) -> Result<Option<PathBuf>, Error> {
        // The owner's conversation may have begun while its account was a guest's.
        let is_guests = asked.as_ref().is_some_and(|it| it.starts_with(self.home.people()));
        if space.is_owners() && !is_guests {
            return Ok(asked);
        }
        let folder = space.workspace();
        let made = blocking::run(move || paths::create_private_dir(&folder).map(|()| folder));
        Ok(Some(made.await.map_err(anyhow::Error::from)?))
    }
}
