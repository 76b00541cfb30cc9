//! Where clients come in: the owner-only socket, and TCP behind a token.

use std::fmt;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::TaskTracker;

use super::{Daemon, connection};
use crate::config::Secret;
use crate::paths::{self, Home};
use crate::service::Running;

const USUAL_PORT: u16 = 6688;

/// Dropping it removes the socket and the token.
pub struct Listeners {
    #[cfg(unix)]
    unix: tokio::net::UnixListener,
    tcp: Option<(TcpListener, Secret)>,
    socket: PathBuf,
    token_file: PathBuf,
}

impl Listeners {
    /// `running` proves that a socket file found here is a dead daemon's.
    pub async fn bind(home: &Home, running: &Running, tcp: bool) -> Result<Self> {
        let (socket, token_file) = (home.socket(), home.tcp_token());
        let mut listeners = Self {
            #[cfg(unix)]
            unix: bind_unix(home)?,
            tcp: None,
            socket,
            token_file,
        };
        if tcp || cfg!(not(unix)) {
            let listener = match TcpListener::bind(("127.0.0.1", USUAL_PORT)).await {
                Ok(listener) => listener,
                Err(_) => {
                    TcpListener::bind(("127.0.0.1", 0)).await.context("cannot listen on TCP")?
                }
            };
            let token = Secret::generate()?;
            paths::write_atomic(&listeners.token_file, token.expose())?;
            running.publish_port(listener.local_addr()?.port())?;
            listeners.tcp = Some((listener, token));
        }
        Ok(listeners)
    }

    /// Serves clients until it is dropped.
    pub async fn accept(self, daemon: Arc<Daemon>, connections: TaskTracker) {
        loop {
            let accepted = tokio::select! {
                accepted = self.accept_unix() => accepted.map(|stream| {
                    connections.spawn(connection::serve(daemon.clone(), stream, None));
                }),
                accepted = self.accept_tcp() => accepted.map(|(stream, token)| {
                    connections.spawn(connection::serve(daemon.clone(), stream, Some(token)));
                }),
            };
            if let Err(error) = accepted {
                // Out of descriptors, most likely: some will be free soon.
                tracing::warn!("cannot accept a client: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    #[cfg(unix)]
    async fn accept_unix(&self) -> std::io::Result<tokio::net::UnixStream> {
        Ok(self.unix.accept().await?.0)
    }

    #[cfg(not(unix))]
    async fn accept_unix(&self) -> std::io::Result<TcpStream> {
        pending().await
    }

    async fn accept_tcp(&self) -> std::io::Result<(TcpStream, Secret)> {
        let Some((listener, token)) = &self.tcp else { return pending().await };
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        Ok((stream, token.clone()))
    }
}

#[cfg(unix)]
fn bind_unix(home: &Home) -> Result<tokio::net::UnixListener> {
    use std::os::unix::fs::PermissionsExt;

    let path = home.socket();
    // A daemon of 0.0.18 holds no lock.
    anyhow::ensure!(
        std::os::unix::net::UnixStream::connect(&path).is_err(),
        "another daemon is already running on {}: stop it first",
        path.display()
    );
    let _ = std::fs::remove_file(&path);
    let bind = || {
        // The folder first, so that the socket is never open to others.
        std::fs::set_permissions(home.run(), std::fs::Permissions::from_mode(0o700))?;
        let listener = tokio::net::UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().with_context(|| format!("cannot listen on {}", path.display()))
}

impl Drop for Listeners {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
        let _ = std::fs::remove_file(&self.token_file);
    }
}

impl fmt::Display for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let socket = cfg!(unix).then(|| self.socket.display().to_string());
        let tcp = self
            .tcp
            .as_ref()
            .and_then(|(listener, _)| listener.local_addr().ok())
            .map(|at| at.to_string());
        f.write_str(&socket.into_iter().chain(tcp).collect::<Vec<_>>().join(" and "))
    }
}
