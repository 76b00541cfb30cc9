//! What a call carries beside its request: who pays, where it may go, and what it belongs to.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::ledger::{Caller, Task};
use crate::trace::{self, Parent};

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

#[derive(Clone, Debug)]
pub struct CallContext {
    /// The call is admitted and settled against all of them at once. Its usage is listed under the
    /// first, which is an agent, a client or a key.
    pub accounts: Vec<Account>,
    pub destinations: Destinations,
    /// Calls with the same key go to the same healthy deployment, whose prompt cache they share.
    pub affinity: Option<Arc<str>>,
    /// The caller's W3C `traceparent`.
    pub trace_parent: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub enum Account {
    /// An agent, by name.
    Agent(String),
    /// An HTTP client that the ledger has authenticated.
    Client(Arc<Caller>),
    /// A key for which an agent works, by name.
    Key(String),
    /// A person for whom an agent works, by name.
    Person(String),
    Task(Arc<Task>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Destinations {
    #[default]
    Any,
    /// Only models that run on this machine, fallbacks included.
    LocalOnly,
}

impl CallContext {
    pub fn agent(name: &str) -> Self {
        Self::billing(Account::Agent(name.to_owned()))
    }

    pub fn client(caller: Arc<Caller>, headers: &HeaderMap) -> Self {
        let trace_parent = headers.get(TRACEPARENT).and_then(|value| value.to_str().ok());
        Self {
            trace_parent: trace_parent.filter(|text| is_trace_parent(text)).map(Arc::from),
            ..Self::billing(Account::Client(caller))
        }
    }

    /// Names the key and the person that the call is for. It is empty for the owner's agents.
    pub fn tenant(&self) -> String {
        let name = |account: &Account| match account {
            Account::Client(caller) => Some(format!("key {:?}", caller.name())),
            Account::Key(name) => Some(format!("key {name:?}")),
            Account::Person(name) => Some(format!("person {name:?}")),
            Account::Agent(_) | Account::Task(_) => None,
        };
        self.accounts.iter().filter_map(name).collect()
    }

    #[must_use]
    pub fn with(mut self, account: Account) -> Self {
        self.accounts.push(account);
        self
    }

    /// The member's calls are its own usage, and count against every account of this context too.
    #[must_use]
    pub fn delegated_to(&self, member: &str) -> Self {
        let mut context = self.clone();
        context.accounts.insert(0, Account::Agent(member.to_owned()));
        context
    }

    /// The caller's span, while traces are on.
    pub(super) fn caller_span(&self) -> Option<Parent> {
        self.trace_parent.as_deref().filter(|_| trace::is_on()).and_then(Parent::parse)
    }

    /// What a provider is told: the attempt's span or, while traces are off, the caller's.
    pub(super) fn trace_header(&self) -> Option<HeaderValue> {
        match Parent::current() {
            Some(attempt) => attempt.to_string().try_into().ok(),
            None => self.trace_parent.as_deref()?.parse().ok(),
        }
    }

    fn billing(account: Account) -> Self {
        let destinations = Destinations::Any;
        Self { accounts: vec![account], destinations, affinity: None, trace_parent: None }
    }
}

/// A version, a trace, a span and flags, in lower-case hexadecimal.
fn is_trace_parent(text: &str) -> bool {
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
