//! What is particular to PostgreSQL: a team's budget through restarts, a lost reply, TLS, the schema.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use serde_json::json;

use super::rig::*;
use crate::support::{Home, assert_contains, wait_until};

#[test]
fn two_gateways_hold_a_teams_budget_exactly_through_a_burst_and_a_restart_of_each_part() {
    const CALLS: usize = 300;
    let (provider, mut postgres) = (provider(), Postgres::start());
    let home = home(&provider, &postgres.storage());
    let gateways = [(); 2].map(|()| RwLock::new(Some(Gateway::on(&home))));
    let with = |index: usize, work: &dyn Fn(&Gateway) -> String| {
        work(gateways[index].read().unwrap().as_ref().unwrap())
    };
    let team = json!({"name": "x", "budget": CALLS as f64 / 100.0});
    with(0, &|it| it.admin("POST", "/v1/admin/teams", team.clone()).expect(201).body);
    let keys =
        ["a", "b"].map(|name| with(1, &|it| it.create_key(json!({"name": name, "team": "x"}))));

    // Each stage lets the clients go a fifth of the way, so that every restart falls in the burst.
    let (served, allowed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for client in 0..16 {
            let (gateway, key) = (&gateways[client % 2], &keys[client / 8]);
            let (served, allowed) = (&served, &allowed);
            scope.spawn(move || {
                loop {
                    wait_until("the next stage", || served.load(SeqCst) < allowed.load(SeqCst));
                    let reply = gateway.read().unwrap().as_ref().unwrap().chat_as(key);
                    match reply.status {
                        200 => drop(served.fetch_add(1, SeqCst)),
                        503 => assert_contains(reply.body, "PostgreSQL is unreachable"),
                        _ => return assert_contains(reply.body, "team `x` has spent $3.00"),
                    }
                }
            });
        }
        for stage in 1..=3 {
            allowed.store(stage * CALLS / 4, SeqCst);
            wait_until("load", || served.load(SeqCst) >= stage * CALLS / 4 - CALLS / 5);
            if stage == 2 {
                postgres.crash();
                postgres.launch();
            } else {
                let mut gateway = gateways[stage / 2].write().unwrap();
                gateway.take().unwrap().stop();
                *gateway = Some(Gateway::on(&home));
            }
        }
        allowed.store(usize::MAX, SeqCst);
    });
    assert_eq!((served.into_inner(), provider.requests().len()), (CALLS, CALLS));
    gateways.into_iter().for_each(|it| it.into_inner().unwrap().unwrap().stop());
    let usage = home.run(&["usage", "--total", "--by", "team", "--json"]).json();
    assert_eq!(json!([usage[0]["requests"], usage[0]["cost_usd"]]), json!([CALLS, 3.0]));
    assert_eq!(Gateway::on(&home).report("/v1/budget")[0]["spent_usd"], 3.0);
    assert_eq!(postgres.query("SELECT sum(cost) FROM crabtalk.holds"), "0");
    assert!(!postgres.log().contains("deadlock"), "{}", postgres.log());
}

/// Passes connections on to `server`. Once told to, it cuts one in place of passing on a commit's reply.
fn lossy_proxy(folder: &std::path::Path, server: &Postgres) -> Arc<AtomicBool> {
    let (listener, socket) =
        (UnixListener::bind(folder.join(".s.PGSQL.5432")).unwrap(), server.path(".s.PGSQL.5432"));
    let loses = Arc::new(AtomicBool::new(false));
    let told = loses.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, loses) = (UnixStream::connect(&socket).unwrap(), told.clone());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                let mut buffer = [0; 65536];
                while let Ok(size @ 1..) = server.read(&mut buffer) {
                    let is_commit = buffer[..size].windows(7).any(|bytes| bytes == b"COMMIT\0");
                    let is_lost = is_commit && loses.swap(false, SeqCst);
                    if is_lost || client.write_all(&buffer[..size]).is_err() {
                        break;
                    }
                }
                client.shutdown(Shutdown::Both)
            });
        }
    });
    loses
}

#[test]
fn a_commit_whose_reply_is_lost_counts_once_and_leaves_no_hold() {
    let (provider, postgres) = (provider(), Postgres::start());
    let folder = tempfile::tempdir().unwrap();
    let loses = lossy_proxy(folder.path(), &postgres);
    let url = format!("postgres://admin@/postgres?host={}", folder.path().display());
    let more = format!("[storage]\nurl = '{url}'\n{KEYS}[extensions.budget.keys.a]\nbudget = 0.02");
    let gateway = Gateway::on(&home(&provider, &more));

    loses.store(true, SeqCst);
    gateway.chat_as("sk-a").expect(503);
    gateway.report("/v1/budget");
    assert_eq!(postgres.query("SELECT sum(cost) FROM crabtalk.holds"), "0");

    loses.store(true, SeqCst);
    gateway.chat_as("sk-b").expect(200);
    wait_until("the second recovery", || gateway.log().matches("PostgreSQL is back").count() == 2);
    assert_eq!(gateway.report("/v1/usage?key=b")[0]["requests"], 1);
    assert_eq!(burst(&[&gateway], "sk-a"), 2);
}

#[test]
fn a_stream_that_kill_9_cuts_is_booked_once_by_another_gateway() {
    let (provider, postgres) = (provider(), Postgres::start());
    let more = format!("{}{KEYS}[extensions.budget.keys.a]\nbudget = 0.02", postgres.storage());
    let home = home(&provider, &more);
    let (doomed, other) = (Gateway::on(&home), Gateway::on(&home));
    let _cut = doomed.stall("sk-a");
    wait_until("the checkpoint", || postgres.query("SELECT count(*) FROM crabtalk.running") == "1");
    drop(doomed);
    postgres.end_leases();
    other.chat_as("sk-a").expect(200);
    let logs = other.report("/v1/logs");
    assert_eq!(json!([logs[0]["status"], logs[1]["status"], logs[2]]), json!([200, 500, null]));
    assert!(other.report("/v1/budget")[0]["spent_usd"].as_f64().unwrap() > 0.01);
}

fn usage_at(home: &Home, url: &str) -> crate::support::Ran {
    home.write("config.toml", format!("[storage]\nkind = 'postgres'\nurl = '{url}'"));
    home.run(&["usage"])
}

#[test]
fn tls_checks_as_much_as_sslmode_asks_and_no_error_shows_the_password() {
    let home = Home::new();
    let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        for ca in ca other; do openssl req -x509 $key -subj /CN=$ca -keyout $ca.key -out $ca.crt; done
        for name in localhost app; do
            openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.crt -CA ca.crt -CAkey ca.key \
                -addext subjectAltName=DNS:$name -addext basicConstraints=CA:FALSE
        done";
    let made = home.program("sh").args(["-ec", script]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut postgres = Postgres::create(port);
    for (from, to) in
        [("localhost.crt", "server.crt"), ("localhost.key", "server.key"), ("ca.crt", "ca.crt")]
    {
        postgres.write(&format!("data/{to}"), std::fs::read(home.project().join(from)).unwrap());
    }
    postgres.write(
        "data/postgresql.auto.conf",
        "listen_addresses = '127.0.0.1'\nssl = on\nssl_ca_file = 'ca.crt'",
    );
    let rules = "local all all trust\nhostssl app app 127.0.0.1/32 scram-sha-256\nhostssl signed app 127.0.0.1/32 cert";
    postgres.write("data/pg_hba.conf", rules);
    postgres.launch();
    postgres.query("CREATE ROLE app LOGIN PASSWORD 'hunter?2'");
    postgres.query("CREATE DATABASE app OWNER app");
    postgres.query("CREATE DATABASE signed OWNER app");

    for (rest, error) in [
        ("localhost:PORT/app?sslrootcert=ca.crt&channel_binding=require", ""),
        ("localhost:PORT/app?sslmode=verify-full", "sslrootcert=FILE"),
        ("localhost:PORT/app?sslmode=require&sslrootcert=other.crt", "UnknownIssuer"),
        ("127.0.0.1:PORT/app?sslrootcert=ca.crt", "not valid for name"),
        ("127.0.0.1:PORT/app?sslmode=verify-ca&sslrootcert=ca.crt", ""),
        ("127.0.0.1:PORT/app?sslmode=require", ""),
        ("127.0.0.1:PORT/app?sslmode=disable", "pg_hba.conf"),
        ("localhost:PORT/signed?sslrootcert=ca.crt&sslcert=app.crt&sslkey=app.key", ""),
        ("localhost:PORT/signed?sslrootcert=ca.crt", "client certificate"),
        ("localhost:PORT/app?sslrootcert=missing.crt", "cannot read missing.crt"),
        ("localhost:PORT/app?sslmode=on", "verify-full"),
        ("localhost:PORT/app?connection_limit=10", ""),
        ("localhost:PORT/app?pool_size=10", "unknown option `pool_size`"),
        ("hunter@localhost:PORT/app", "%40"),
    ] {
        let url = format!("postgres://app:hunter?2@{}", rest.replace("PORT", &port.to_string()));
        let ran = usage_at(&home, &url);
        assert!(ran.stderr.contains(error) && !ran.stderr.contains("hunter"), "{rest}: {ran:?}");
        assert_eq!(ran.code == Some(0), error.is_empty(), "{rest}: {ran:?}");
    }
}

#[test]
fn the_tables_are_made_once_and_those_of_a_newer_release_are_refused() {
    let (home, postgres) = (Home::new(), Postgres::start());
    home.write("config.toml", postgres.storage());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| home.run(&["usage"]).ok());
        }
    });
    postgres.query("UPDATE crabtalk.state SET version = 99");
    assert_contains(home.run(&["usage"]).failed(), "newer CrabTalk");

    postgres.query("CREATE DATABASE old ENCODING 'LATIN1' TEMPLATE template0");
    assert_contains(
        usage_at(&home, &postgres.url().replace("/postgres?", "/old?")).failed(),
        "UTF8",
    );
}

#[test]
fn the_config_for_compose_and_kubernetes_runs_two_gateways() {
    let (provider, postgres) = (provider(), Postgres::start());
    let shipped = include_str!("../../../deploy/gateway.toml");
    let database = "postgres://crabtalk:${POSTGRES_PASSWORD}@postgres/crabtalk?sslmode=disable";
    let ours = format!("[providers.openai]\nbase_url = '{}/v1'", provider.url());
    assert!(shipped.contains(database) && shipped.matches("[providers.").count() == 1);
    let home = Home::new().env("CRABTALK_ADMIN_TOKEN", ADMIN).env("CRABTALK_KEY", "sk-a");
    let home = home.env("OPENAI_API_KEY", PROVIDER_KEY);
    home.write(
        "config.toml",
        shipped.replace(database, &postgres.url()).replace("[providers.openai]", &ours),
    );
    let gateways = [(); 2].map(|()| Gateway::on(&home));
    for gateway in &gateways {
        gateway.get("/health").provider();
        gateway.chat_with("sk-a", ask("gpt-6-luna", "hello")).expect(200);
        gateway.chat_as("").expect(401);
    }
    wait_until("both to be booked", || {
        gateways[0].report("/v1/usage?team=apps")[0]["requests"] == 2
    });
}
