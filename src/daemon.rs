//! The always-on process: it assembles the parts, starts them, and stops them in order.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{Config, Env, LiveConfig};
use crate::cron::{self, Cron};
use crate::gateway::Gateway;
use crate::mcp::Mcp;
use crate::memory::Memory;
use crate::paths::Home;
use crate::people::People;
use crate::router::Router;
use crate::service::{self, Service};
use crate::session::{self, Runner, Sessions};
use crate::skills::Skills;
use crate::socket::{Daemon, Listeners};
use crate::tools::{self, Dispatcher};

/// How long turns get to pause. Their clients then get a fifth of it to read the last events.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Options {
    pub tcp: bool,
    pub serve: bool,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(home: Home, env: Env, options: Options) -> Result<()> {
    let signal = service::shutdown_signal();
    home.prepare()?;
    let running = Service::daemon(&home)?.claim()?;
    let config = LiveConfig::new(home.clone(), Config::load(&home, &env)?);
    let router = Router::open(&home, config.clone(), crate::http::Client::new()).await?;
    let gateway = match options.serve || config.current().listen.is_some() {
        true => Some(Gateway::bind(router.clone(), config.clone(), home.clone(), None).await?),
        false => None,
    };
    let listeners = Listeners::bind(&home, &running, options.tcp).await?;
    let daemon = assemble(home, config, router, gateway.as_ref());
    daemon.cron.start(daemon.sessions.recover().await);

    let (stop, connections) = (CancellationToken::new(), TaskTracker::new());
    let gateway = gateway.map(|gateway| {
        tracing::info!("gateway listening on http://{}", gateway.local_addr());
        tokio::spawn(gateway.serve(stop.clone()))
    });
    tracing::info!("listening on {listeners}");
    tokio::task::spawn_blocking(|| {
        tracing::info!("sandbox: {}", tools::sandbox::status());
        // That was the last of start-up, whose heap is free now.
        crate::footprint::shrink();
    });
    // In a task, so that a client is served on the thread that accepts it.
    let accepting = tokio::spawn(listeners.accept(daemon.clone(), connections.clone()));
    signal.await;
    tracing::info!("stopping");

    accepting.abort();
    let _ = accepting.await;
    stop.cancel();
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, daemon.sessions.shutdown()).await;
    daemon.closed.cancel();
    connections.close();
    let drained = tokio::time::timeout(SHUTDOWN_GRACE / 5, connections.wait());
    let _ = tokio::join!(drained, daemon.mcp.shutdown());
    if let Some(gateway) = gateway {
        gateway.await?;
    }
    daemon.router.shutdown().await;
    Ok(())
}

fn assemble(
    home: Home,
    config: Arc<LiveConfig>,
    router: Arc<Router>,
    gateway: Option<&Gateway>,
) -> Arc<Daemon> {
    let (memory, skills, mcp) = (Memory::new(&home), Skills::new(&home), Mcp::new(&home));
    let outbox = Arc::new(cron::Outbox::new(home.outbox()));
    // Sessions own the tools, two of which lead back to sessions and to jobs.
    let sessions_of = |cron: &Weak<Cron>| {
        Arc::new_cyclic(|sessions| {
            let extra = [
                vec![session::delegate_tool(sessions.clone()), cron::tool(cron.clone())],
                vec![Arc::new(tools::SendFile(outbox.clone()))],
                tools::memory::tools(),
                tools::skill::tools(skills.clone()),
                vec![tools::todo::tool()],
                tools::mcp::tools(mcp.clone()),
            ];
            Sessions::new(Runner {
                tools: Arc::new(Dispatcher::new(home.clone(), config.clone(), extra.concat())),
                home: home.clone(),
                config: config.clone(),
                router: router.clone(),
                memory,
                people: People::new(&home),
                skills: skills.clone(),
            })
        })
    };
    let cron = Arc::new_cyclic(|cron| {
        Cron::new(&home, sessions_of(cron), outbox.clone(), jiff::tz::TimeZone::system())
    });

    router.host(session::AsModel::new(&cron.sessions));
    mcp.apply(config.current());
    let (servers, jobs) = (mcp.clone(), cron.clone());
    config.subscribe(move |config| {
        servers.apply(config.clone());
        jobs.reload();
    });
    Arc::new(Daemon {
        sessions: cron.sessions.clone(),
        gateway: gateway.map(Gateway::local_addr),
        started: Instant::now(),
        closed: CancellationToken::new(),
        held: Default::default(),
        home,
        config,
        router,
        cron,
        skills,
        mcp,
    })
}
