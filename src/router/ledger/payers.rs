//! The accounts that one call is admitted and settled against.

use std::sync::Arc;

use smol_str::SmolStr;

use super::caller::Caller;
use super::task::Task;
use crate::store::Labels;

pub struct Payers {
    /// The call's usage is listed under it.
    pub caller: Arc<Caller>,
    pub labels: Labels,
    /// Its text must stay on this machine.
    pub is_private: bool,
    /// Those for whom the caller acts, each once.
    pub(super) sponsors: Vec<Arc<Caller>>,
    pub(super) tasks: Vec<Arc<Task>>,
}

impl Payers {
    pub fn new(caller: Arc<Caller>) -> Self {
        let labels = Labels { team: caller.team_name().map(SmolStr::from), ..Labels::default() };
        let sponsors = caller.team.iter().cloned().collect();
        let tasks = caller.task.iter().cloned().collect();
        Self { labels, is_private: false, sponsors, caller, tasks }
    }

    pub fn add(&mut self, sponsor: Arc<Caller>) {
        if self.accounts().all(|known| known.name != sponsor.name) {
            self.sponsors.push(sponsor);
        }
    }

    pub fn add_task(&mut self, task: &Arc<Task>) {
        if !self.tasks.iter().any(|known| Arc::ptr_eq(known, task)) {
            self.tasks.push(task.clone());
        }
    }

    /// Whether any account that a store keeps has a limit.
    pub fn has_limits(&self) -> bool {
        self.accounts().any(|account| account.limits.any())
    }

    pub fn has_budget(&self) -> bool {
        self.accounts().any(|account| account.limits.budget.is_some())
            || self.tasks.iter().any(|task| task.budget().is_some())
    }

    pub(super) fn budgeted(&self) -> Vec<Arc<Caller>> {
        let accounts = std::iter::once(&self.caller).chain(&self.sponsors);
        accounts.filter(|account| account.limits.budget.is_some()).cloned().collect()
    }

    /// Those that a store keeps, the caller first.
    pub(super) fn accounts(&self) -> impl Iterator<Item = &Caller> {
        std::iter::once(&self.caller).chain(&self.sponsors).map(Arc::as_ref)
    }
}
