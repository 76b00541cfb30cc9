//! What every request to one gateway shares.

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::dash::{Pulls, Tickets};
use super::owner_key::OwnerKey;
use crate::config::LiveConfig;
use crate::paths::Home;
use crate::router::Router;

pub struct State {
    pub router: Arc<Router>,
    pub config: Arc<LiveConfig>,
    pub home: Home,
    pub address: SocketAddr,
    pub started_at: Timestamp,
    /// Absent under `--config`, where the gateway is nobody's own.
    pub owner_key: Option<OwnerKey>,
    pub tickets: Tickets,
    pub pulls: Pulls,
    /// Shutdown has begun: no new requests, and replies that would never end do so.
    pub draining: CancellationToken,
    /// `shutdown_timeout` has passed: streams must end.
    pub closing: CancellationToken,
}
