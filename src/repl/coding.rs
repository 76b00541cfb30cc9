//! The slash commands for work on a project.

use std::time::Duration;

use anyhow::{Context, Result};

use super::chat::parse_budget;
use super::undo::{Undo, print_diff};
use super::{Flow, Repl, tool, trust, usage};
use crate::config::Env;
use crate::event::ACCEPTANCE;
use crate::event::todo::TodoList;
use crate::protocol::client::Client;
use crate::protocol::{Request, wire};
use crate::{expect, terminal};

impl Repl<'_> {
    pub(super) async fn plan(&mut self, request: &str) -> Result<Flow> {
        self.chat.plan = Some(request != "off");
        match request {
            "off" => self.note("Plan mode ends with your next message")?,
            "" => {
                self.note("Plan mode: nothing is changed until you /accept; /plan off leaves it")?
            }
            request => return self.send(request).await,
        }
        Ok(Flow::Continue)
    }

    pub(super) async fn accept(&mut self, words: &str) -> Result<Flow> {
        self.session.context("there is no plan yet: /plan asks for one")?;
        self.chat.plan = Some(false);
        self.send(if words.is_empty() { ACCEPTANCE } else { words }).await
    }

    pub(super) fn budget(&mut self, sum: &str) -> Result<()> {
        match sum {
            "" => {}
            "off" => self.chat.budget = None,
            sum => self.chat.budget = Some(parse_budget(sum)?),
        }
        self.note(&match self.chat.budget {
            Some(budget) => format!("Each turn may spend {budget}, until you exit or /budget off"),
            None => "Turns have no budget; /budget 2 caps each at $2".to_owned(),
        })
    }

    pub(super) async fn processes(&self, argument: &str) -> Result<()> {
        let stop = Some(argument).filter(|argument| !argument.is_empty()).map(|argument| {
            let id = argument.strip_prefix("stop").and_then(|id| id.trim().parse().ok());
            id.context("/ps takes nothing, or `stop` and a number")
        });
        let (session, stop) = (self.session.map_or(0, |session| session.0), stop.transpose()?);
        let request = Request::Processes(wire::ProcessesMsg { session, stop });
        let mut client = self.link.connect().await?;
        let row = |process: wire::ProcessInfo| {
            let state = match process.exit_code {
                _ if stop == Some(process.id) => "stopped".to_owned(),
                Some(code) => format!("exit code {code}"),
                None => usage::duration(Duration::from_secs(process.age_secs.max(1))),
            };
            (process.id.to_string(), format!("{} · {state}", terminal::visible(&process.command)))
        };
        let processes = expect!(client, request => ProcessList)?.processes;
        match processes.into_iter().map(row).collect::<Vec<_>>() {
            rows if rows.is_empty() => self.note("No background commands"),
            rows => self.say(self.columns_of(&rows)),
        }
    }

    /// Background commands end with a conversation that nobody follows, so the prompt follows it.
    pub(super) async fn keep_processes(&self) -> Option<Client> {
        let (session, mut client) = (self.session?.0, self.link.try_connect().await.ok()?);
        let request = Request::Processes(wire::ProcessesMsg { session, stop: None });
        let listed = async { expect!(client, request => ProcessList) }.await.ok()?;
        listed.processes.iter().find(|process| process.exit_code.is_none())?;
        let watch = wire::WatchMsg { session, since: None, unattended: true };
        client.send(Request::Watch(watch)).await.ok()?;
        Some(client)
    }

    pub(super) fn trust(&self) -> Result<()> {
        // In a piped script the command is its own consent.
        let yes = !terminal::is_interactive();
        trust::offer(self.link.home, &Env::current(), &self.chat.cwd, yes, Self::output())?;
        self.say(Vec::new())
    }

    pub(super) async fn undo(&mut self, redo: bool) -> Result<()> {
        let session = self.session.context("this conversation has no turn yet")?.0;
        // In a piped script the command is its own consent.
        let undo = Undo { session, redo, yes: !terminal::is_interactive() };
        if undo.run(&mut self.link.connect().await?, Self::output()).await? {
            self.tally.forget_context();
        }
        self.say(Vec::new())
    }

    pub(super) async fn diff(&self) -> Result<()> {
        let session = self.session.context("this conversation has no turn yet")?.0;
        match print_diff(&mut self.link.connect().await?, session).await? {
            true => self.say(Vec::new()),
            false => self.note("The last turn changed no files"),
        }
    }

    pub(super) async fn todo(&self) -> Result<()> {
        let entries = match self.session {
            Some(session) => self.link.history(session, 0).await?,
            None => Vec::new(),
        };
        let mut calls = entries.iter().flat_map(|entry| &entry.calls).rev();
        match calls.find_map(|call| TodoList::of_call(&call.name, &call.arguments)) {
            Some(list) if !list.0.is_empty() => self.say(tool::todo_list(&list, self.columns())),
            _ => self.note("The agent has no to-do list"),
        }
    }
}
