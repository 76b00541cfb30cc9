//! Polls futures that wake each other, without a trip through the scheduler for each hand-over.
//!
//! hyper passes every piece of a body through a channel. When both ends live in one task, each
//! piece wakes that task while it is running, and tokio answers by rousing another thread.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

const POLLING: u8 = 1;
const WOKEN: u8 = 2;
/// After this many rounds other tasks get their turn.
const ROUNDS: usize = 16;

pub struct Pump {
    signal: Arc<Signal>,
    waker: Waker,
}

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Pump {
    pub fn new() -> Self {
        let signal = Arc::new(Signal::default());
        Self { waker: signal.clone().into(), signal }
    }

    /// Repeats `step` for as long as it is pending yet was woken meanwhile.
    pub fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.signal.task.register(cx.waker());
        for _ in 0..ROUNDS {
            self.signal.state.swap(POLLING, Ordering::AcqRel);
            let poll = step(&mut Context::from_waker(&self.waker));
            let woken = self.signal.state.swap(0, Ordering::AcqRel) & WOKEN != 0;
            if poll.is_ready() || !woken {
                return poll;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Pending once. Unlike tokio's `yield_now`, it lets the pump that polls it go on at once.
    pub async fn next_round() {
        let mut has_waited = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    /// Lets go of the task that polled last.
    pub fn detach(&self) {
        self.signal.task.take();
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, Ordering::AcqRel) & POLLING == 0 {
            self.task.wake();
        }
    }
}
