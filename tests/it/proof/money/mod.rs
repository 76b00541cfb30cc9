//! Random clients spend their budgets at a provider that keeps its own bill.
//!
//! The ledger equals that bill where usage is reported, and is within a tenth of it elsewhere. A
//! budget is passed by one request at most, and refuses none while it has money left.

mod agents;
mod biller;

use std::net::TcpStream;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use self::biller::{Biller, Fate, LAST_WORD, PRICES, SAMPLES, Script};
use super::sized;
use crate::gateway::server::{CHAT, Gateway, MESSAGES, RESPONSES, Response};
use crate::ledger::rig::{ADMIN, Postgres, Redis, StoreServer};
use crate::support::{Home, assert_contains, wait_until};

const CLIENTS_PER_KEY: u64 = 3;
/// The key whose calls all end with a report. Each other key is named after its kind of text.
const EXACT: &str = "exact";

struct World {
    biller: Biller,
    home: Home,
    next_id: AtomicU32,
    /// In microdollars, for each key.
    budget: u64,
}

fn keys() -> impl Iterator<Item = &'static str> {
    SAMPLES.keys().map(String::as_str).chain([EXACT])
}

impl World {
    fn new(storage: &str) -> Self {
        let (biller, home, budget) = (Biller::start(), Home::new(), sized(1_500_000, 20_000_000));
        let mut config = format!("admin_token = '{ADMIN}'\n{storage}");
        config += "[fallbacks]\nmain = ['spare']\nslow = ['spare']\n";
        for (model, input, output) in PRICES {
            let (url, timeout) = (biller.server.url(), if model == "slow" { 1 } else { 600 });
            config += &format!(
                "[providers.{model}]\nbase_url = '{url}/v1'\nmodels = ['{model}']\ntimeout = {timeout}\n\
                 [pricing.{model}]\nprompt_cost_per_million = {input}\ncompletion_cost_per_million = {output}\n"
            );
        }
        for key in keys() {
            let dollars = budget as f64 / 1e6;
            config += &format!("[[keys]]\nname = '{key}'\nkey = '{key}'\nbudget = {dollars:?}\n");
        }
        home.write("config.toml", config);
        Self { biller, home, next_id: 0.into(), budget }
    }

    fn script(&self, key: &str, random: &mut Rng) -> Script {
        use Fate::*;
        let fates = [Answered, Answered, Uncounted, Cut, Stalled, Stalled, Unanswered];
        let (kind, fate) = match key {
            EXACT => (random.choice(SAMPLES.keys()).unwrap().as_str(), Answered),
            kind => (kind, random.choice(fates).unwrap()),
        };
        Script {
            key: key.into(),
            id: self.next_id.fetch_add(1, Relaxed),
            kind: kind.into(),
            sizes: (random.u64(10..50), random.u64(1..4)),
            refusals: random.choice([0, 0, 0, 0, 0, 1, 2, 3]).unwrap(),
            fate,
        }
    }

    /// In any of the three formats, and with its text spelled out in escapes or not.
    fn send(&self, gateway: &Gateway, script: &Script, model: &str, random: &mut Rng) -> TcpStream {
        let may_be_plain = matches!(script.fate, Fate::Answered | Fate::Uncounted);
        let (stream, prompt) = (!may_be_plain || random.bool(), script.prompt());
        let path = random.choice([CHAT, MESSAGES, RESPONSES]).unwrap();
        let body = match path {
            RESPONSES => {
                json!({"model": model, "stream": stream, "max_output_tokens": 1000, "input": prompt})
            }
            _ => {
                json!({"model": model, "stream": stream, "max_tokens": 1000, "messages": [{"role": "user", "content": prompt}]})
            }
        };
        let escapes = random.bool();
        let spell = |c: char| match escapes && !c.is_ascii() {
            true => format!("\\u{:04x}", c as u32),
            false => c.to_string(),
        };
        let body: String = body.to_string().chars().map(spell).collect();
        gateway.open("POST", path, &script.key, &body)
    }

    /// Waits until the provider has written all that it will, or the gateway has answered instead.
    fn follow(&self, script: &Script, stream: TcpStream) -> Result<TcpStream, String> {
        if script.fate == Fate::Unanswered {
            let is_billed = || self.biller.charges(&script.key).get(&script.id) > Some(&0);
            stream.set_nonblocking(true).unwrap();
            wait_until("the provider to read it", || is_billed() || stream.peek(&mut [0]).is_ok());
            stream.set_nonblocking(false).unwrap();
            if is_billed() {
                return Ok(stream);
            }
        }
        let mut response = Response::read(stream);
        if response.status != 200 {
            return Err(response.error(429));
        }
        match script.fate {
            Fate::Stalled => drop(response.until(LAST_WORD)),
            _ => assert_contains(response.text(), LAST_WORD),
        }
        Ok(response.into_connection())
    }

    /// Says whether the call was served. A refusal must be for a budget that is spent.
    fn call(&self, gateway: &Gateway, key: &str, random: &mut Rng) -> bool {
        let script = self.script(key, random);
        let times_out = key != EXACT && script.fate == Fate::Answered && random.u8(..6) == 0;
        let stream = self.send(gateway, &script, if times_out { "slow" } else { "main" }, random);
        let Err(refusal) = self.follow(&script, stream) else { return true };
        if refusal.contains("not now") {
            return true;
        }
        assert_contains(&refusal, "has spent");
        let billed = self.biller.total(key) as f64;
        assert!(billed * (1.0 + margin(key)) >= self.budget as f64, "{billed} billed: {refusal}");
        false
    }

    /// Each client makes so many calls, or fewer if its budget runs out.
    fn run(&self, gateways: &[&Gateway], calls: usize, random: &mut Rng) {
        std::thread::scope(|scope| {
            for key in keys().flat_map(|key| (0..CLIENTS_PER_KEY).map(move |_| key)) {
                let (mut random, gateway) = (random.fork(), *random.choice(gateways).unwrap());
                scope.spawn(move || (0..calls).all(|_| self.call(gateway, key, &mut random)));
            }
        });
        for gateway in gateways {
            let metrics = || gateway.admin("GET", "/metrics", Value::Null).body;
            wait_until("every call to end", || metrics().contains("requests_in_flight 0"));
        }
    }

    /// Leaves a call running for each key that takes estimates and has money left.
    fn park(&self, gateway: &Gateway, random: &mut Rng) -> Vec<TcpStream> {
        let park = |key| {
            let fate = random.choice([Fate::Stalled, Fate::Unanswered]).unwrap();
            let script = Script { fate, refusals: 0, ..self.script(key, random) };
            self.follow(&script, self.send(gateway, &script, "main", random)).ok()
        };
        keys().filter(|key| *key != EXACT).filter_map(park).collect()
    }

    fn audit(&self, gateway: &Gateway) {
        for line in gateway.report("/v1/budget").as_array().unwrap() {
            let key = line["key"].as_str().unwrap();
            let booked = (line["spent_usd"].as_f64().unwrap() * 1e6).round();
            let charges = self.biller.charges(key);
            let (billed, dearest) = (self.biller.total(key), charges.values().max().unwrap());
            let (error, budget) = (booked / billed as f64 - 1.0, self.budget as f64);
            println!(
                "{key}: {} requests, {billed} billed, booked {:+.1}%",
                charges.len(),
                error * 100.0
            );
            assert!(error.abs() <= margin(key), "{key}: {booked} booked of {billed}");
            assert!(booked >= budget, "{key} was refused with money left");
            assert!((billed - dearest) as f64 * (1.0 - margin(key)) < budget, "{key} overspent");
        }
    }
}

fn margin(key: &str) -> f64 {
    if key == EXACT { 0.0 } else { 0.1 }
}

#[test]
fn on_sqlite_through_hang_ups_timeouts_fallbacks_and_kills() {
    for seed in 0..sized(1, 3) {
        let (world, mut random) = (World::new(""), Rng::with_seed(seed));
        let mut gateway = Gateway::on(&world.home);
        for _ in 0..sized(2, 10) {
            world.run(&[&gateway], sized(1, 4), &mut random);
            let parked = world.park(&gateway, &mut random);
            let database = rusqlite::Connection::open(world.home.path("crabtalk.db")).unwrap();
            let running =
                || database.query_row("SELECT count(*) FROM running", [], |row| row.get(0));
            wait_until("the checkpoints", || running() == Ok(parked.len() as i64));
            drop(gateway);
            gateway = Gateway::on(&world.home);
        }
        world.run(&[&gateway], usize::MAX, &mut random);
        world.audit(&gateway);
    }
}

#[test]
fn on_two_gateways_and_a_redis_that_is_emptied() {
    for seed in 10..sized(11, 13) {
        let (redis, mut random) = (Redis::start(), Rng::with_seed(seed));
        let world = World::new(&redis.storage());
        let first = Gateway::on(&world.home);
        for _ in 0..sized(2, 10) {
            world.run(&[&first], sized(1, 2), &mut random);
            first.report("/v1/budget");
            redis.command("FLUSHALL");
        }
        world.run(&[&first], 1, &mut random);
        // A dead gateway's holds last 30 seconds, which is too long for the short run.
        if sized(false, true) {
            let doomed = Gateway::on(&world.home);
            let _parked = world.park(&doomed, &mut random);
            std::thread::sleep(Duration::from_secs(3));
            drop(doomed);
            std::thread::sleep(Duration::from_secs(30));
        }
        let second = Gateway::on(&world.home);
        world.run(&[&first, &second], usize::MAX, &mut random);
        first.report("/v1/budget");
        world.audit(&second);
    }
}

#[test]
fn on_two_gateways_and_a_postgres_that_crashes_as_they_do() {
    for seed in 20..sized(21, 23) {
        let (mut postgres, mut random) = (Postgres::start(), Rng::with_seed(seed));
        let world = World::new(&postgres.storage());
        let first = Gateway::on(&world.home);
        for _ in 0..sized(2, 10) {
            let doomed = Gateway::on(&world.home);
            world.run(&[&first, &doomed], sized(1, 2), &mut random);
            doomed.report("/v1/budget");
            let parked = world.park(&doomed, &mut random);
            first.report("/v1/budget");
            let running =
                || postgres.query("SELECT count(*) FROM crabtalk.running WHERE NOT is_booked");
            wait_until("the checkpoints", || running() == parked.len().to_string());
            postgres.crash();
            drop(doomed);
            postgres.launch();
            postgres.end_leases();
        }
        let second = Gateway::on(&world.home);
        world.run(&[&first, &second], usize::MAX, &mut random);
        first.report("/v1/budget");
        world.audit(&second);
    }
}
