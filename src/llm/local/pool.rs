//! The models in memory: loaded on demand, kept within a budget, and unloaded when idle.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Loaded;
use super::engine::{ContextPlan, Engine, Hold, Memory, ModelFile, Options, Profile, video_memory};
use crate::chat::{Fault, FaultKind};
use crate::config::local::Local;
use crate::paths::Home;

/// How long a model waits for others, which are in use, to leave it room.
const MEMORY_WAIT: Duration = Duration::from_secs(300);
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Requests share an engine if they agree on all of this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub file: ModelFile,
    pub options: Options,
}

pub struct Pool {
    home: Home,
    state: Mutex<State>,
    /// Models load and unload one at a time, so that two never count on the same memory.
    loading: Semaphore,
    released: Notify,
    stop: CancellationToken,
}

struct State {
    settings: Local,
    residents: Vec<Resident>,
    /// The default budget, as measured before the present residents took their share.
    measured: Memory,
}

struct Resident {
    loaded: Loaded,
    _announcement: Option<tempfile::NamedTempFile>,
    key: Key,
    plan: ContextPlan,
    engine: Engine,
    ended: CancellationToken,
    usage: Arc<Mutex<Usage>>,
}

struct Usage {
    requests: usize,
    last: Instant,
    /// What the latest request to name one asked for, in place of the idle timeout.
    keep_alive: Option<Duration>,
}

/// Keeps a model loaded.
struct Lease {
    pool: Arc<Pool>,
    usage: Arc<Mutex<Usage>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        (usage.requests, usage.last) = (usage.requests - 1, Instant::now());
        drop(usage);
        self.pool.released.notify_waiters();
    }
}

impl Resident {
    fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.requests == 0).then_some(usage.last)
    }

    /// `None` while it is in use, or if it stays until its memory is needed.
    fn unloads_at(&self, settings: &Local) -> Option<Instant> {
        let since = self.idle_since()?;
        let stay = self.usage.lock().keep_alive.or(settings.idle_timeout())?;
        since.checked_add(stay).filter(|_| stay < FOR_EVER)
    }

    async fn unload(self, why: &str) {
        drop(self.engine);
        self.ended.cancelled().await;
        tracing::info!("unloaded {} {why}", self.loaded.name);
    }
}

impl State {
    /// Without `video`, that is as it was last measured.
    fn budget(&mut self, video: Option<Memory>) -> Memory {
        if self.residents.is_empty() {
            let host = available_memory() / 5 * 4;
            self.measured = Memory { host, ..video.unwrap_or(self.measured) };
        }
        let chosen = self.settings.memory_mb.map(|megabytes| megabytes.saturating_mul(1 << 20));
        Memory { host: chosen.unwrap_or(self.measured.host), ..self.measured }
    }
}

impl Pool {
    pub fn new(home: Home, settings: Local) -> Arc<Self> {
        Arc::new(Self {
            home,
            state: Mutex::new(State {
                settings,
                residents: Vec::new(),
                measured: Memory::default(),
            }),
            loading: Semaphore::new(1),
            released: Notify::new(),
            stop: CancellationToken::new(),
        })
    }

    pub fn settings(&self) -> Local {
        self.state.lock().settings.clone()
    }

    pub fn configure(&self, settings: Local) {
        self.state.lock().settings = settings;
        self.released.notify_waiters();
    }

    /// The plan that the model runs with, or would if it were loaded now.
    pub async fn plan(&self, key: &Key) -> anyhow::Result<ContextPlan> {
        if let Some(resident) = self.state.lock().residents.iter().find(|r| r.key == *key) {
            return Ok(resident.plan);
        }
        let (profile, budget) = self.measure(key).await?;
        ContextPlan::new(&profile, key.options, budget)
    }

    async fn measure(&self, key: &Key) -> anyhow::Result<(Profile, Memory)> {
        let video = crate::blocking::run(video_memory).await;
        let budget = self.state.lock().budget(Some(video));
        // The trial loads the weights too, and could exhaust the machine's memory.
        let room = budget.host.saturating_add(if budget.is_shared { 0 } else { budget.video });
        let (size, room) = (key.file.weights.size >> 20, room >> 20);
        anyhow::ensure!(
            size <= room,
            "its weights take {size} MB, and local models may use {room} MB; choose a smaller \
             model, or raise memory_mb under [local]"
        );
        Ok((key.file.profile(&self.home.cache().join("models")).await?, budget))
    }

    pub fn loaded(&self) -> Vec<Loaded> {
        let state = self.state.lock();
        let describe = |resident: &Resident| {
            let left = resident.unloads_at(&state.settings).map(|at| at - Instant::now());
            let expires_at = left.and_then(|left| jiff::Timestamp::now().checked_add(left).ok());
            Loaded { expires_at, ..resident.loaded.clone() }
        };
        state.residents.iter().map(describe).collect()
    }

    /// Unloads the model now, or as soon as its requests have ended.
    pub async fn unload(&self, weights: &Path) {
        let is_done = |resident: &mut Resident| {
            let is_it = resident.key.file.weights.path == weights;
            if is_it {
                resident.usage.lock().keep_alive = Some(Duration::ZERO);
            }
            is_it && resident.idle_since().is_some()
        };
        let _turn = self.loading.acquire().await;
        let done: Vec<_> = self.state.lock().residents.extract_if(.., is_done).collect();
        for resident in done {
            resident.unload("on request").await;
        }
        self.released.notify_waiters();
    }

    /// The model's engine, which stays loaded while the hold lives, and for `keep_alive` afterwards.
    pub async fn acquire(
        self: &Arc<Self>,
        name: &str,
        key: Key,
        keep_alive: Option<Duration>,
    ) -> Result<(Engine, Hold), Fault> {
        if let Some(leased) = self.lease(&key, keep_alive) {
            return Ok(leased);
        }
        // In a task of its own, a load is finished and counted even if its request goes away.
        let loaded = tokio::spawn(self.clone().load(name.to_owned(), key, keep_alive)).await;
        loaded.map_err(|error| cannot_load(name, error.into()))?
    }

    fn lease(self: &Arc<Self>, key: &Key, keep_alive: Option<Duration>) -> Option<(Engine, Hold)> {
        let mut state = self.state.lock();
        state.residents.retain(|resident| resident.engine.is_alive());
        let resident = state.residents.iter().find(|resident| resident.key == *key)?;
        let mut usage = resident.usage.lock();
        (usage.requests, usage.keep_alive) = (usage.requests + 1, keep_alive.or(usage.keep_alive));
        let lease = Lease { pool: self.clone(), usage: resident.usage.clone() };
        Some((resident.engine.clone(), Box::new(lease)))
    }

    async fn load(
        self: Arc<Self>,
        name: String,
        key: Key,
        keep_alive: Option<Duration>,
    ) -> Result<(Engine, Hold), Fault> {
        let failed = |error| cannot_load(&name, error);
        let _turn =
            self.loading.acquire().await.map_err(|_| failed(anyhow::anyhow!("shutting down")))?;
        if let Some(leased) = self.lease(&key, keep_alive) {
            return Ok(leased);
        }
        let (profile, budget) = self.measure(&key).await.map_err(failed)?;
        let mut plan = ContextPlan::new(&profile, key.options, budget).map_err(failed)?;
        let (engine, ended) = loop {
            let room = tokio::time::timeout(MEMORY_WAIT, self.make_room(&name, plan.takes)).await;
            room.map_err(|_| {
                let message =
                    format!("no memory is free for {name}: other local models are in use");
                Fault::new(FaultKind::Overloaded, message)
            })?;
            let (file, saved_in) = (key.file.clone(), self.home.cache().join("contexts"));
            let error =
                match Engine::start(file, key.options, plan, saved_in, self.stop.clone()).await {
                    Ok(started) => break started,
                    Err(error) => error,
                };
            // The estimate was too low, or another program has taken video memory since.
            let less = Memory { video: plan.takes.video / 3 * 2, ..budget };
            match ContextPlan::new(&profile, key.options, less) {
                Ok(smaller) if smaller.takes.video < plan.takes.video => plan = smaller,
                _ => return Err(failed(error)),
            }
            tracing::info!("{name} does not fit on the GPU ({error:#}); trying with less");
        };
        let (home, described) = (self.home.clone(), engine.clone());
        let (loaded, _announcement) = crate::blocking::run(move || {
            let loaded = Loaded {
                name,
                size: plan.bytes,
                size_on_gpu: plan.takes.video,
                device: described.device(),
                context_window: plan.window,
                expires_at: None,
                pid: std::process::id(),
            };
            let announcement = loaded.announce(&home).ok();
            (loaded, announcement)
        })
        .await;
        let Loaded { name, device, .. } = &loaded;
        tracing::info!(
            "loaded {name}: {} tokens of context, up to {} MB, on {device}",
            plan.window,
            plan.bytes >> 20
        );

        let usage = Arc::new(Mutex::new(Usage { requests: 1, last: Instant::now(), keep_alive }));
        let lease = Lease { pool: self.clone(), usage: usage.clone() };
        let (watched, has_ended) = (usage.clone(), ended.clone());
        let resident =
            Resident { loaded, _announcement, key, plan, engine: engine.clone(), ended, usage };
        self.state.lock().residents.push(resident);
        tokio::spawn(self.clone().unload_when_idle(watched, has_ended));
        Ok((engine, Box::new(lease)))
    }

    /// Unloads idle models, least recently used first, and waits for busy ones to become idle.
    async fn make_room(&self, name: &str, needed: Memory) {
        loop {
            let released = self.released.notified();
            let victim = {
                let mut state = self.state.lock();
                let budget = state.budget(None);
                let fits = |kind: fn(&Memory) -> u64| {
                    let taken: u64 = state.residents.iter().map(|it| kind(&it.plan.takes)).sum();
                    taken == 0 || kind(&needed) == 0 || taken + kind(&needed) <= kind(&budget)
                };
                if fits(|memory| memory.host) && fits(|memory| memory.video) {
                    return;
                }
                let idle = state.residents.iter().enumerate();
                let oldest = idle.filter_map(|(at, r)| Some((r.idle_since()?, at))).min();
                oldest.map(|(_, at)| state.residents.swap_remove(at))
            };
            match victim {
                Some(resident) => resident.unload("to make room").await,
                None => {
                    tracing::info!("{name} waits for memory that other models are using");
                    released.await;
                }
            }
        }
    }

    /// Lives as long as one resident does, and sets a timer only while that one is idle.
    async fn unload_when_idle(self: Arc<Self>, usage: Arc<Mutex<Usage>>, ended: CancellationToken) {
        let mut turn = None;
        let resident = loop {
            let released = self.released.notified();
            let remaining = {
                let mut state = self.state.lock();
                let is_ours = |resident: &Resident| Arc::ptr_eq(&resident.usage, &usage);
                let Some(at) = state.residents.iter().position(is_ours) else { return };
                match state.residents[at].unloads_at(&state.settings).map(|at| at - Instant::now())
                {
                    Some(Duration::ZERO) if turn.is_some() => {
                        break state.residents.swap_remove(at);
                    }
                    remaining => remaining,
                }
            };
            if remaining == Some(Duration::ZERO) {
                turn = Some(self.loading.acquire().await);
                continue;
            }
            turn = None;
            tokio::select! {
                () = tokio::time::sleep(remaining.unwrap_or_default()), if remaining.is_some() => {}
                () = released => {}
                () = ended.cancelled() => return,
            }
        };
        resident.unload("because it was idle").await;
    }

    /// Ends every engine, so that none is computing while the process tears llama.cpp down.
    pub async fn shutdown(&self) {
        self.loading.close();
        self.stop.cancel();
        let residents = std::mem::take(&mut self.state.lock().residents);
        for resident in residents {
            resident.unload("to shut down").await;
        }
    }
}

pub fn cannot_load(name: &str, error: anyhow::Error) -> Fault {
    Fault::new(FaultKind::Unavailable, format!("cannot load {name}: {error:#}"))
}

fn available_memory() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    // Without /proc, only the total is known.
    #[cfg(target_os = "linux")]
    if system.total_memory() == 0 {
        // SAFETY: it takes no pointers.
        let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0);
        return ask(libc::_SC_PHYS_PAGES).saturating_mul(ask(libc::_SC_PAGESIZE)) / 2;
    }
    let container =
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(container.unwrap_or(u64::MAX))
}
