//! What the tests stand on: a throwaway home, a daemon in it, and scripted servers on loopback.

pub mod daemon;
#[cfg(target_os = "linux")]
pub mod disk;
pub mod home;
pub mod postgres;
pub mod provider;
pub mod server;
mod strict;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use daemon::{Client, Daemon, Turn};
pub use home::{Home, Ran};
pub use provider::{Answer, Provider};

/// Long enough for a busy machine; only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// An image of one pixel.
pub const PNG: &[u8] = b"\x89PNG\x0d\x0a\x1a\x0a\0\0\0\x0dIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3a\x7e\x9bU\0\0\0\x0aIDATx\x9cc\x60\0\0\0\x02\0\x01H\xaf\xa4q\0\0\0\0IEND\xaeB\x60\x82";

/// Where `tests/run` keeps Python, npm packages and models between runs.
pub fn cache() -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cache/crabtalk-tests");
    std::env::var_os("CRABTALK_TEST_CACHE").map_or_else(default, PathBuf::from)
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    let ps = std::process::Command::new("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .unwrap();
    ps.stdout.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(pid as i32, signal) };
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}
