//! What the alerts of this process have said, and have yet to check.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use smol_str::SmolStr;

use super::caller::Caller;
use super::webhook::Webhook;

#[derive(Default)]
pub struct AlertState {
    pub webhook: Webhook,
    /// The budgets that have been used since the last check. `None` while no check is due.
    pub unchecked: Mutex<Option<HashMap<SmolStr, Arc<Caller>>>>,
    pub providers: Mutex<HashMap<SmolStr, Reported>>,
}

pub enum Reported {
    Failing { model: SmolStr },
    Recovered { at: Instant },
}
