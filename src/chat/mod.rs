//! The neutral model that every wire format is translated to and from. It does no I/O.

mod charges;
mod fault;
mod message;
mod request;
mod schema;
mod stream;
mod usage;

pub use charges::{Charges, ServerStep, Shares, Units};
pub use fault::{Fault, FaultKind};
pub use message::*;
pub use request::*;
pub use schema::Schema;
pub use stream::*;
pub use usage::{Microdollars, Usage};
