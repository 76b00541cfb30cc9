//! Crashes, a store that goes away, and a disk that fills.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use serde_json::json;

use super::rig::*;
use crate::support::{Home, assert_contains, wait_until};

fn stored_requests(home: &Home) -> u64 {
    home.run(&["usage", "--total", "--json"]).json()[0]["requests"].as_u64().unwrap_or(0)
}

/// Lets the threads that wait on it end, also when the test fails.
struct Finished<'a>(&'a AtomicBool);

impl Drop for Finished<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_server_killed_under_load_gives_503_then_recovers_with_every_request_counted_once() {
    on_every_server(|server| {
        let provider = provider();
        let home = home(
            &provider,
            &format!("{}{KEYS}[extensions.budget.keys.a]\nbudget = 1000", server.storage()),
        );
        let gateway = Gateway::on(&home);
        let (served, refused, finished) =
            (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let _finished = Finished(&finished);
            for _ in 0..4 {
                scope.spawn(|| {
                    while !finished.load(SeqCst) {
                        match gateway.chat_as("sk-a").status {
                            200 => served.fetch_add(1, SeqCst),
                            503 => refused.fetch_add(1, SeqCst),
                            other => panic!("status {other}"),
                        };
                    }
                });
            }
            wait_until("load", || served.load(SeqCst) > 20);
            server.kill();
            wait_until("refusals", || refused.load(SeqCst) > 20);
            gateway.chat_as("sk-b").expect(200);
            let before = served.load(SeqCst);
            server.restart();
            wait_until("recovery", || served.load(SeqCst) > before + 20);
        });
        assert_eq!(gateway.report("/v1/usage?key=a")[0]["requests"], served.load(SeqCst));
        assert_eq!(gateway.report("/v1/usage?key=b")[0]["requests"], 1);
    });
}

#[test]
fn a_gateway_that_starts_without_its_server_lets_nobody_in_unchecked() {
    on_every_server(|server| {
        let provider = provider();
        let home = home(&provider, &server.storage());
        let key = Gateway::on(&home).create_key(json!({"name": "app"}));
        server.kill();
        let gateway = Gateway::on(&home);
        gateway.chat_as("").expect(503);
        gateway.chat_as(&key).expect(503);
        server.restart();
        gateway.chat_as(&key).expect(200);
        gateway.chat_as("").expect(401);
    });
}

#[test]
fn kill_9_on_sqlite_keeps_keys_and_written_spend_and_leaves_no_reservation() {
    let provider = provider();
    let home = home(&provider, "");
    let gateway = Gateway::on(&home);
    let key = gateway.create_key(json!({"name": "app", "budget": 0.05}));
    (0..3).for_each(|_| drop(gateway.chat_as(&key).expect(200)));
    wait_until("the usage to be written", || stored_requests(&home) == 3);
    let _reserving = gateway.stall(&key);
    drop(gateway);

    assert_eq!(burst(&[&Gateway::on(&home)], &key), 2);
    let file = home.path("crabtalk.db");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let check: String = rusqlite::Connection::open(file)
        .unwrap()
        .query_row("PRAGMA integrity_check", [], |row| row.get(0))
        .unwrap();
    assert_eq!(check, "ok");
}

#[test]
fn a_shutdown_writes_all_usage_into_the_one_file() {
    let provider = provider();
    let home = home(&provider, "");
    let gateway = Gateway::on(&home);
    assert_eq!(burst(&[&gateway], ""), 50);
    gateway.stop();
    // SQLite may have removed it already.
    let _ = std::fs::remove_file(home.path("crabtalk.db-wal"));
    assert_eq!(stored_requests(&home), 50);
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_refuses_writes_fails_edits_keeps_budgets_and_recovers() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let provider = provider();
    let home = home(&provider, &format!("{KEYS}[extensions.budget]\ndefault_budget = 0.1"));
    let mut command = home.program("sh");
    command.args([
        "-c",
        "trap '' XFSZ; exec \"$0\" serve --bind 127.0.0.1:0",
        env!("CARGO_BIN_EXE_crabtalk"),
    ]);
    let gateway = Gateway::spawn(&home, command);
    let limit_files_to = |current| {
        prlimit(
            Pid::from_raw(gateway.pid() as i32),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
        .unwrap()
    };
    limit_files_to(Some(4096));
    gateway.admin("POST", "/v1/admin/keys", json!({"name": "app"})).expect(503);
    assert_eq!(burst(&[&gateway], "sk-a"), 10);
    assert_eq!(stored_requests(&home), 0);

    limit_files_to(None);
    wait_until("the usage to be written", || stored_requests(&home) == 10);
    gateway.create_key(json!({"name": "app"}));
}

#[test]
fn what_redis_loses_is_written_back() {
    for loss in ["FLUSHALL", "DEL crabtalk:1:entries crabtalk:1:spend:app"] {
        let (provider, redis) = (provider(), Redis::start());
        let home = home(&provider, &redis.storage());
        let gateway = Gateway::on(&home);
        let key = gateway.create_key(json!({"name": "app", "budget": 0.03}));
        (0..2).for_each(|_| drop(gateway.chat_as(&key).expect(200)));
        gateway.report("/v1/usage");
        redis.command(loss);

        gateway.chat_as("wrong").expect(401);
        assert_eq!([(); 2].map(|()| gateway.chat_as(&key).status), [200, 429], "{loss}");
        assert_eq!(gateway.report("/v1/budget")[0]["spent_usd"], 0.03, "{loss}");
        assert_eq!(gateway.log().matches("written back").count(), 2, "{}", gateway.log());
        assert_contains(Gateway::on(&home).chat_as(&key).expect(429).body, "has spent $0.0300");
    }
}

#[test]
fn what_redis_loses_of_a_key_that_makes_no_further_call_is_written_back_too() {
    let (provider, redis) = (provider(), Redis::start());
    let home = home(&provider, &redis.storage());
    let gateway = Gateway::on(&home);
    let [idle, busy] =
        ["a", "b"].map(|name| gateway.create_key(json!({"name": name, "budget": 0.01})));
    gateway.chat_as(&idle).expect(200);
    gateway.report("/v1/usage");
    redis.command("FLUSHALL");
    gateway.chat_as(&busy).expect(200);
    assert_eq!(gateway.report("/v1/budget")[0]["spent_usd"], 0.01);

    redis.command("FLUSHALL");
    gateway.stop();
    let gateway = Gateway::on(&home);
    assert_eq!([idle, busy].map(|key| gateway.chat_as(&key).status), [429, 429]);
}

#[test]
fn a_gateway_that_had_keys_stays_closed_when_it_starts_on_an_empty_redis() {
    let (provider, redis) = (provider(), Redis::start());
    let home = home(&provider, &redis.storage());
    Gateway::on(&home).create_key(json!({"name": "app"}));
    redis.command("FLUSHALL");
    Gateway::on(&home).chat_as("wrong").expect(401);
}

#[test]
fn a_stream_that_kill_9_cuts_is_booked_once_at_the_next_start() {
    let provider = provider();
    let home = home(&provider, "");
    let running = || -> i64 {
        let database = rusqlite::Connection::open(home.path("crabtalk.db")).unwrap();
        database.query_row("SELECT count(*) FROM running", [], |row| row.get(0)).unwrap()
    };
    let gateway = Gateway::on(&home);
    let (ended, _cut) = (gateway.stall(""), gateway.stall(""));
    wait_until("both checkpoints", || running() == 2);
    drop(ended);
    wait_until("the hang-up to be written", || running() == 1);
    drop(gateway);

    for _ in 0..2 {
        let gateway = Gateway::on(&home);
        let logs = gateway.report("/v1/logs");
        assert_eq!(json!([logs[0]["status"], logs[1]["status"], logs[2]]), json!([500, 499, null]));
        assert!(logs[0]["cost_usd"] == logs[1]["cost_usd"] && logs[0]["cost_usd"] != 0.0, "{logs}");
        gateway.stop();
    }
}
