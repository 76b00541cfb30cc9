//! The dashboard as a client of the daemon's socket, since the gateway may be another process.

pub mod agents;
pub mod chat;
pub mod conversations;
mod events;
pub mod jobs;
mod link;

use crate::paths::Home;
use crate::protocol::Request;
use crate::protocol::client::Client;

/// Has the daemon read the config again, if one runs.
pub async fn reload(home: &Home) -> anyhow::Result<()> {
    if let Ok(mut daemon) = Client::connect(home).await {
        daemon.request(Request::Reload(Default::default())).await?;
    }
    Ok(())
}
