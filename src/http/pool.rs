//! Keeps connections for reuse, and sends requests over them.
//!
//! An HTTP/1 connection has no task of its own: whoever waits for its reply drives it. A reply
//! therefore reaches its reader without crossing threads, dropping it closes the socket at once,
//! and an idle pool never wakes the process. hyper-util's client crosses tasks for each chunk, which
//! makes a stream of small ones cost ten times as much.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;

use super::connect::{BoxError, Connector, Stream};
use super::pump::Pump;

const MAX_IDLE: usize = 512;
/// Past this, something on the way may have forgotten the connection without saying so.
const MAX_IDLE_TIME: Duration = Duration::from_secs(55);
/// How many of the newest idle connections are searched for one of this thread's.
const RECENT: usize = 16;
/// Bounds a reply's head, and how far reading runs ahead of a slow reader.
const BUFFER_LIMIT: usize = 128 * 1024;

pub(super) struct Pool {
    pub connector: Connector,
    /// Oldest first.
    idle: Mutex<VecDeque<Idle>>,
    shared: Mutex<Vec<Arc<Http2>>>,
}

struct Idle {
    http1: Box<Http1>,
    since: Instant,
    /// The one that used it last, in whose core's cache it still is.
    thread: ThreadId,
}

/// What a reply holds on to until its body ends.
pub(super) enum Lease {
    Sole(Box<Http1>),
    Shared(Arc<Http2>),
}

pub(super) struct Http1 {
    origin: Origin,
    sender: http1::SendRequest<Full<Bytes>>,
    /// Gone once closed.
    connection: Option<http1::Connection<Stream, Full<Bytes>>>,
    pump: Pump,
    proxy: Option<Intercept>,
}

pub(super) struct Http2 {
    origin: Origin,
    sender: http2::SendRequest<Full<Bytes>>,
    max_streams: usize,
    used: Mutex<Instant>,
}

struct Origin {
    scheme: String,
    /// The `Host` header.
    host: HeaderValue,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self { connector, idle: Mutex::default(), shared: Mutex::default() })
    }

    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<(Response<Incoming>, Lease), BoxError> {
        let mut lease = match self.reuse(request.uri()) {
            Some(lease) => lease,
            // Boxed, because a TLS handshake's state would make every request's future large.
            None => Box::pin(self.open(request.uri())).await?,
        };
        let response = match &mut lease {
            Lease::Sole(http1) => {
                let mut reply = pin!(http1.start(request));
                poll_fn(|cx| http1.drive(cx, |cx| reply.poll_unpin(cx))).await?
            }
            Lease::Shared(http2) => {
                let reply = http2.sender.clone().send_request(request);
                reply.await?
            }
        };
        Ok((response, lease))
    }

    /// Takes back the connection of a reply that was read to its end.
    pub fn release(&self, lease: Lease) {
        let now = Instant::now();
        match lease {
            Lease::Shared(http2) => *http2.used.lock() = now,
            Lease::Sole(http1) if http1.connection.is_some() => {
                http1.pump.detach();
                let mut idle = self.idle.lock();
                let is_surplus = idle.len() >= MAX_IDLE;
                let _closed =
                    idle.pop_front_if(|oldest| is_surplus || now - oldest.since > MAX_IDLE_TIME);
                idle.push_back(Idle { http1, since: now, thread: thread::current().id() });
                // Closing a socket is too slow to do under the lock.
                drop(idle);
            }
            Lease::Sole(_) => {}
        }
    }

    pub fn close_stale(&self) {
        self.idle.lock().retain(|idle| idle.since.elapsed() < MAX_IDLE_TIME);
    }

    fn reuse(&self, target: &Uri) -> Option<Lease> {
        while let Some(Idle { mut http1, since, .. }) = self.take_idle(target) {
            if since.elapsed() < MAX_IDLE_TIME && http1.is_ready() {
                return Some(Lease::Sole(http1));
            }
        }
        let mut shared = self.shared.lock();
        let streams = |http2: &Arc<Http2>| Arc::strong_count(http2) - 1;
        shared.retain(|http2| {
            !http2.sender.is_closed()
                && (streams(http2) > 0 || http2.used.lock().elapsed() < MAX_IDLE_TIME)
        });
        // A full connection would queue the request behind streams that may run for minutes.
        let has_room = |it: &&Arc<Http2>| it.origin.serves(target) && streams(it) < it.max_streams;
        shared.iter().find(has_room).cloned().map(Lease::Shared)
    }

    fn take_idle(&self, target: &Uri) -> Option<Idle> {
        let (thread, mut idle) = (thread::current().id(), self.idle.lock());
        let fitting = |(_, it): &(usize, &Idle)| it.http1.origin.serves(target);
        let mut newest_first = idle.iter().enumerate().rev();
        let mut own = newest_first.clone().take(RECENT).filter(|(_, it)| it.thread == thread);
        let (at, _) = own.find(fitting).or_else(|| newest_first.find(fitting))?;
        idle.remove(at)
    }

    async fn open(&self, target: &Uri) -> Result<Lease, BoxError> {
        let origin = Origin::of(target)?;
        let stream = self.connector.connect(target).await?;
        if !stream.connected().is_negotiated_h2() {
            let handshake = http1::Builder::new().max_buf_size(BUFFER_LIMIT).handshake(stream);
            let (sender, connection) = handshake.await?;
            let (pump, proxy) = (Pump::new(), self.connector.forward_proxy(target));
            let http1 = Http1 { origin, sender, connection: Some(connection), pump, proxy };
            return Ok(Lease::Sole(Box::new(http1)));
        }
        let handshake = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(30))
            // Streams share the connection's window, so a few stalled readers must not fill it.
            .initial_stream_window_size(512 << 10)
            .initial_connection_window_size(64 << 20)
            .handshake(stream);
        let (sender, connection) = handshake.await?;
        let max_streams = connection.current_max_send_streams();
        tokio::spawn(connection);
        let http2 = Arc::new(Http2 { origin, sender, max_streams, used: Instant::now().into() });
        self.shared.lock().push(http2.clone());
        Ok(Lease::Shared(http2))
    }
}

impl Http1 {
    /// Moves the connection along while `poll` waits on it.
    pub fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.pump.poll(cx, |cx| {
            // hyper hands a connection's error to whoever is waiting for the reply.
            self.connection.take_if(|connection| connection.poll_unpin(cx).is_ready());
            poll(cx)
        })
    }

    /// As [`Self::drive`], for what has probably arrived already.
    pub fn drive_unless_ready<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        match self.pump.poll(cx, &mut poll) {
            Poll::Pending => self.drive(cx, poll),
            ready => ready,
        }
    }

    /// Nobody watches an idle connection, so this is when a close by the server is noticed.
    fn is_ready(&mut self) -> bool {
        let _ = self.drive(&mut Context::from_waker(Waker::noop()), |_| Poll::<()>::Pending);
        self.connection.is_some() && self.sender.is_ready()
    }

    fn start(
        &mut self,
        mut request: Request<Full<Bytes>>,
    ) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        request.headers_mut().entry(HOST).or_insert_with(|| self.origin.host.clone());
        match &self.proxy {
            Some(proxy) => {
                let credentials = proxy.basic_auth().cloned();
                request.headers_mut().extend(credentials.map(|value| (PROXY_AUTHORIZATION, value)));
            }
            None => {
                let path = request.uri().path_and_query().cloned();
                *request.uri_mut() = path.unwrap_or(PathAndQuery::from_static("/")).into();
            }
        }
        self.sender.send_request(request)
    }
}

impl Origin {
    fn of(target: &Uri) -> Result<Self, BoxError> {
        match (target.scheme_str(), target.authority()) {
            (Some(scheme @ ("http" | "https")), Some(authority)) => {
                Ok(Self { scheme: scheme.to_owned(), host: host_and_port(authority).parse()? })
            }
            _ => Err("the URL must start with http:// or https://".into()),
        }
    }

    fn serves(&self, target: &Uri) -> bool {
        target.scheme_str() == Some(&self.scheme)
            && target.authority().is_some_and(|authority| self.host == host_and_port(authority))
    }
}

/// Leaves out any user name and password.
pub(super) fn host_and_port(authority: &Authority) -> &str {
    authority.as_str().rsplit('@').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{TcpListener, TcpStream};

    use tokio::task::spawn_blocking;

    use super::super::{Body, Client, read_body};

    const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
    const CHUNKED: &str =
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n";

    /// Makes a request, and answers it on the `open` connection or else on a new one.
    async fn exchange(
        client: &Client,
        server: &TcpListener,
        open: Option<TcpStream>,
        reply: &'static str,
    ) -> (Body, TcpStream) {
        let (url, server) =
            (format!("http://{}", server.local_addr().unwrap()), server.try_clone());
        let answer = spawn_blocking(move || {
            let mut socket = open.unwrap_or_else(|| server.unwrap().accept().unwrap().0);
            socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
            assert!(BufReader::new(&socket).lines().any(|line| line.unwrap().is_empty()));
            socket.write_all(reply.as_bytes()).unwrap();
            socket
        });
        let body = client.get(&url, http::HeaderMap::new()).await.unwrap().into_body();
        (body, answer.await.unwrap())
    }

    #[tokio::test]
    async fn a_connection_is_used_again_until_the_server_closes_it() {
        let (client, server) = (Client::without_proxy(), TcpListener::bind("127.0.0.1:0").unwrap());
        let mut open = None;
        for is_closed in [false, true, false] {
            let (body, socket) = exchange(&client, &server, open, WHOLE).await;
            assert_eq!(read_body(body, 2).await.unwrap(), "ok");
            open = Some(socket).filter(|_| !is_closed);
            // Lets the runtime see the close.
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    #[tokio::test]
    async fn chunks_that_came_together_are_read_as_one_and_a_dropped_reply_closes_its_socket() {
        let (client, server) = (Client::without_proxy(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (mut body, socket) = exchange(&client, &server, None, CHUNKED).await;
        assert_eq!(body.arrived().await.unwrap().unwrap(), "ab");
        drop(body);
        assert_eq!(socket.peek(&mut [0]).unwrap(), 0);
    }
}
