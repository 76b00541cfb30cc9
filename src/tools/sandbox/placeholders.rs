//! Stands in for guarded folders that do not exist, such as a missing `~/.ssh`.
//!
//! A mount can only cover something that is there, and what is not covered a command could create.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;

use super::{Backend, Jail};
use crate::paths::create_private_dir;

#[derive(Clone, Default)]
pub(in crate::tools) struct Placeholders(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    holders: usize,
    made: Vec<PathBuf>,
}

/// Removing a folder lifts the mounts on it, so all stay until the last holder has finished.
pub(in crate::tools) struct Reservation(Placeholders);

impl Placeholders {
    pub fn reserve(self, jail: Option<&Jail>) -> Result<Option<Reservation>> {
        let needed = |jail: &&Jail| jail.backend == Backend::Namespaces;
        let Some(Jail { plan, .. }) = jail.filter(needed) else { return Ok(None) };
        if plan.reserved.is_empty() {
            return Ok(None);
        }
        self.0.lock().holders += 1;
        let reservation = Reservation(self);
        for folder in &plan.reserved {
            let mut state = reservation.0.0.lock();
            let missing: Vec<_> = folder.ancestors().take_while(|step| !step.exists()).collect();
            for step in missing.into_iter().rev() {
                create_private_dir(step)?;
                state.made.push(step.to_owned());
            }
        }
        Ok(Some(reservation))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.holders -= 1;
        if state.holders == 0 {
            // One that the user has filled in the meantime is not empty, and stays.
            state.made.drain(..).rev().for_each(|folder| drop(fs::remove_dir(folder)));
        }
    }
}
