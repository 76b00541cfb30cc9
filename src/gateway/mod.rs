//! The HTTP face of the router: listens, and sees connections out at shutdown.

mod access;
mod admin;
mod api;
mod connection;
mod dash;
mod dispatch;
pub mod docs;
mod error;
pub mod locate;
mod openapi;
mod origin;
pub mod owner_key;
mod quota;
mod reply;
mod request;
mod routes;
mod state;
pub mod token;
mod upload;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::locate::AddressFile;
use self::owner_key::OwnerKey;
use self::state::State;
use crate::config::LiveConfig;
use crate::paths::Home;
use crate::router::Router;

/// How long streams that outlast `shutdown_timeout` get to deliver their error event.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

pub struct Gateway {
    listener: TcpListener,
    state: Arc<State>,
    address_file: Option<AddressFile>,
}

impl Gateway {
    /// Binds `address`, or else the config's `listen`.
    pub async fn bind(
        router: Arc<Router>,
        config: Arc<LiveConfig>,
        home: Home,
        address: Option<&str>,
    ) -> Result<Self> {
        let listener = listen(address.unwrap_or(config.current().listen_address())).await?;
        let address = listener.local_addr()?;
        router.ledger().open_to_clients(address).await?;
        router.listen_at(address);
        raise_descriptor_limit();
        let is_homes = !config.current().origin.standalone;
        // Before the address, by which a command knows that it can sign in.
        let owner_key = is_homes.then(|| OwnerKey::create(&home)).and_then(|key| {
            key.inspect_err(|error| tracing::warn!("the dashboard has no chat: {error:#}")).ok()
        });
        let address_file = is_homes.then(|| AddressFile::write(&home, address));
        let (tickets, pulls, draining, closing) = Default::default();
        let started_at = jiff::Timestamp::now();
        let state = State {
            router,
            config,
            home,
            address,
            started_at,
            owner_key,
            tickets,
            pulls,
            draining,
            closing,
        };
        Ok(Self { listener, state: Arc::new(state), address_file })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.state.address
    }

    /// Serves until `stop`, then gives the requests under way `shutdown_timeout` to finish. Every
    /// one of them is settled by the time this returns.
    pub async fn serve(self, stop: CancellationToken) {
        let Self { listener, state, address_file: _address_file } = self;
        let (mut connections, possible) = (JoinSet::new(), max_connections());
        loop {
            let max_connections = state.config.current().gateway.max_connections.clamp(1, possible);
            tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < max_connections => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(connection::serve(state.clone(), stream))),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        // Out of descriptors, as a rule, and trying again at once would only spin.
                        sleep(Duration::from_millis(250)).await;
                    }
                },
            }
        }
        drop(listener);
        state.draining.cancel();
        let limit = state.config.current().shutdown_timeout();
        if timeout(limit, join_all(&mut connections)).await.is_err() {
            tracing::warn!("cutting {} connections after {limit:?}", connections.len());
            state.closing.cancel();
            let _ = timeout(SHUTDOWN_GRACE, join_all(&mut connections)).await;
            connections.shutdown().await;
        }
    }
}

async fn join_all(connections: &mut JoinSet<()>) {
    while connections.join_next().await.is_some() {}
}

async fn listen(wanted: &str) -> Result<TcpListener> {
    let address =
        lookup_host(wanted).await.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    let address = address
        .with_context(|| format!("cannot listen on {wanted:?}: write it like 127.0.0.1:5635"))?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let a second process take the port from the first.
    socket.set_reuseaddr(cfg!(unix))?;
    match socket.bind(address).and_then(|()| socket.listen(4096)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => bail!(
            "cannot listen on {address}: it is in use. Stop what is there, or choose another \
             address with `listen` or --bind"
        ),
        other => other.with_context(|| format!("cannot listen on {address}")),
    }
}

/// Each may need a second descriptor for its provider, and an eighth of all are left for agents.
fn max_connections() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return usize::try_from(limit / 16 * 7).unwrap_or(usize::MAX).max(1);
    }
    usize::MAX
}

/// A stream takes two descriptors, so the usual soft limit of 1,024 would stop at 500 of them.
pub fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS refuses more than 10,240, whatever it gives as the maximum.
        for wanted in [1 << 18, 10_240] {
            let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
            if current.is_none_or(|current| current >= wanted)
                || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
            {
                break;
            }
        }
    }
}
