//! Stands in for folders of a plan that do not exist, such as a missing `~/.ssh`.
//!
//! A mount can only cover something that is there, and what is not covered a command could create.
//! Nor can a missing folder be opened for writing.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::Mutex;

use super::{Backend, Jail, Level};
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
        let Some(Jail { plan, backend, .. }) = jail else { return Ok(None) };
        self.0.lock().holders += 1;
        let reservation = Reservation(self);
        let mut state = reservation.0.0.lock();
        for (folder, _) in plan.zones.iter().filter(|(_, level)| **level == Level::Writable) {
            // One that cannot be made, as on a disk that is not mounted, stops no other work.
            let _ = state.make(folder);
        }
        if *backend == Backend::Namespaces {
            plan.reserved.iter().try_for_each(|folder| state.make(folder))?;
        }
        drop(state);
        Ok(Some(reservation))
    }
}

impl State {
    fn make(&mut self, folder: &Path) -> Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|step| !step.exists()).collect();
        for step in missing.into_iter().rev() {
            create_private_dir(step)?;
            self.made.push(step.to_owned());
        }
        Ok(())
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
