//! One suite for all the stores, then what is particular to each.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;

#[cfg(unix)]
use self::postgres_server::Postgres as PostgresServer;
use super::*;
use crate::chat::{Microdollars, Usage};

#[cfg(unix)]
#[path = "../../tests/it/support/postgres.rs"]
mod postgres_server;

/// 2026-03-31T23:00:00Z.
const START: Millis = Millis(1_774_998_000_000);

fn at(seconds: u64) -> Millis {
    START.plus(Duration::from_secs(seconds))
}

fn claim(account: &str) -> Claim {
    let hold =
        Hold { id: RequestId::new(), account: account.into(), tokens: 0, cost: Microdollars(0) };
    Claim { hold, rpm: None, tpm: None, budget: None, is_sponsor: false }
}

fn budgeted(limit: u64, held: u64) -> Claim {
    let mut claim = claim("a");
    claim.budget = Some(Budget { limit: Microdollars(limit), since: Day::FIRST });
    claim.hold.cost = Microdollars(held);
    claim
}

fn record(key: &str, at: Millis, tokens: u64, cost: u64) -> Record {
    let usage = Usage { input: tokens, ..Usage::default() };
    Record {
        id: RequestId::new(),
        at,
        key: key.into(),
        sponsors: Vec::new(),
        labels: Labels::default(),
        route: "/v1/messages".into(),
        model: "m:\"模\"".into(),
        provider: "p".into(),
        status: 200,
        latency_ms: 1,
        first_token_ms: None,
        retries: 0,
        cached: false,
        counts: Counts { requests: 1, usage, cost: Microdollars(cost), ..Counts::default() },
        error: None,
        detail: None,
    }
}

async fn verdict(store: &dyn Store, claim: &Claim, now: Millis) -> Verdict {
    store.admit(std::slice::from_ref(claim), now).await.unwrap()[0]
}

async fn admitted(store: &dyn Store, claims: &[Claim]) -> usize {
    let verdicts = join_all(claims.iter().map(|claim| verdict(store, claim, START))).await;
    verdicts.into_iter().filter(|verdict| *verdict == Verdict::HasRoom).count()
}

/// By the usage, which must agree with the account.
async fn spent(store: &dyn Store) -> u64 {
    let filter = UsageFilter { key: Some("a".into()), ..UsageFilter::default() };
    let listed = store.usage(filter).await.unwrap().values().map(|it| it.cost.0).sum();
    let period = Period { account: "a".into(), since: Day::FIRST };
    assert_eq!(store.spent(vec![period]).await.unwrap(), [Microdollars(listed)]);
    listed
}

fn used_up(spent: u64) -> Verdict {
    Verdict::BudgetSpent { spent: Microdollars(spent) }
}

fn swap(old: Option<&str>, new: Option<&str>) -> Swap {
    Swap { name: "n".into(), old: old.map(Into::into), new: new.map(Into::into) }
}

async fn fifty_at_once_against_a_rate_of_ten_admit_ten(store: &dyn Store) {
    let claims: Vec<_> = (0..50).map(|_| Claim { rpm: Some(10), ..claim("a") }).collect();
    assert_eq!(admitted(store, &claims).await, 10);
    assert_eq!(admitted(store, &[Claim { rpm: Some(10), ..claim("b") }]).await, 1);
}

async fn fifty_at_once_against_a_budget_for_ten_admit_ten(store: &dyn Store) {
    let claims: Vec<_> = (0..50).map(|_| budgeted(1000, 100)).collect();
    assert_eq!(admitted(store, &claims).await, 10);
}

async fn the_window_slides(store: &dyn Store) {
    let at = async |second| verdict(store, &Claim { rpm: Some(2), ..claim("a") }, at(second)).await;
    let wait = |seconds| Verdict::TooManyRequests { retry_after: Duration::from_secs(seconds) };
    assert_eq!([at(0).await, at(50).await], [Verdict::HasRoom; 2]);
    assert_eq!([at(55).await, at(60).await], [wait(6), wait(1)]);
    assert_eq!([at(61).await, at(62).await], [Verdict::HasRoom, wait(49)]);
}

async fn tokens_are_held_and_then_counted_as_used(store: &dyn Store) {
    let limited = |tokens| {
        let claim = claim("a");
        Claim { tpm: Some(100), hold: Hold { tokens, ..claim.hold }, ..claim }
    };
    let first = limited(100);
    assert_eq!(verdict(store, &first, START).await, Verdict::HasRoom);
    assert_eq!(verdict(store, &limited(1), START).await, Verdict::Crowded);
    store.settle(&[first.hold], record("a", at(1), 150, 0));
    let retry_after = Duration::from_secs(60);
    assert_eq!(verdict(store, &limited(1), at(2)).await, Verdict::TooManyTokens { retry_after });
    assert_eq!(verdict(store, &limited(1), at(62)).await, Verdict::HasRoom);
}

async fn a_hold_gives_way_to_the_real_cost(store: &dyn Store) {
    for _ in 0..3 {
        let claim = budgeted(100, 5000);
        assert_eq!(verdict(store, &claim, START).await, Verdict::HasRoom);
        assert_eq!(verdict(store, &budgeted(100, 1), START).await, Verdict::Crowded);
        store.settle(&[claim.hold], record("a", START, 1, 40));
    }
    assert_eq!(verdict(store, &budgeted(100, 1), START).await, used_up(120));
}

async fn a_call_takes_room_in_all_its_accounts_or_in_none(store: &dyn Store) {
    use Verdict::{Crowded, HasRoom};

    let pair = |key: &str| {
        let shared = budgeted(100, 100);
        let hold = Hold { account: key.into(), ..shared.hold.clone() };
        [Claim { hold, rpm: Some(1), ..shared.clone() }, Claim { is_sponsor: true, ..shared }]
    };
    let admit = async |claims: &[Claim]| store.admit(claims, START).await.unwrap();
    let settle = |claims: [Claim; 2]| {
        let own = record(&claims[0].hold.account, START, 1, 60);
        let record = Record { sponsors: vec!["a".into()], ..own };
        store.settle(&claims.map(|claim| claim.hold), record);
    };
    let (first, second) = (pair("x"), pair("y"));
    assert_eq!(admit(&first).await, [HasRoom, HasRoom]);
    assert_eq!(admit(&second).await, [HasRoom, Crowded]);
    settle(first);
    assert_eq!(admit(&second).await, [HasRoom, HasRoom]);
    settle(second);
    assert_eq!(admit(&pair("z")).await, [HasRoom, used_up(120)]);

    let periods = ["a", "x", "z"].map(|name| Period { account: name.into(), since: Day::FIRST });
    assert_eq!(store.spent(periods.into()).await.unwrap(), [120, 60, 0].map(Microdollars));
    let usage = store.usage(UsageFilter::default()).await.unwrap();
    assert!(usage.values().map(|counts| (counts.requests, counts.cost.0)).eq([(2, 120)]));
}

async fn a_budget_counts_only_its_period(store: &dyn Store) {
    let verdict = async |now: Millis, since| {
        let budget = Some(Budget { limit: Microdollars(100), since });
        verdict(store, &Claim { budget, ..claim("a") }, now).await
    };
    let (march, april) = (START, at(7200));
    store.settle(&[], record("a", march, 1, 100));
    assert_eq!(verdict(march, march.day().first_of_month()).await, used_up(100));
    assert_eq!(verdict(april, april.day().first_of_month()).await, Verdict::HasRoom);
    assert_eq!(verdict(april, Day::FIRST).await, used_up(100));
}

async fn usage_is_filtered_and_summed_by_any_of_its_parts(store: &dyn Store) {
    const ODD: &str = "b*[\"模\\";
    store.settle(&[], record("a", START, 1, 10));
    store.flush().await.unwrap();
    for (key, moment, cost, labels) in [
        ("a", START, 20, ["", "", ""]),
        (ODD, START, 100, ["t", "u", "x,y"]),
        ("a", at(7200), 1000, ["t", "", "y"]),
    ] {
        let plain = record(key, moment, 2, cost);
        store.settle(&[], Record { labels: Labels::from_columns(labels), ..plain });
    }
    let check = async |change: fn(&mut UsageFilter), expected: &[&str]| {
        let mut filter = UsageFilter::default();
        change(&mut filter);
        let sums = store.usage(filter).await.unwrap();
        let lines = sums.into_iter().map(|(Group { day, team, key, user, tag, model }, counts)| {
            let names =
                [team, key, user, tag, model].into_iter().flatten().map(|it| it.to_string());
            let parts = day.map(|day| day.to_string()).into_iter().chain(names);
            parts.chain([counts.cost.0.to_string()]).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(lines.collect::<Vec<_>>(), expected);
    };
    for _ in ["unwritten", "written"] {
        check(|it| it.by.model = true, &["m:\"模\" 1130"]).await;
        check(|it| it.by.day = true, &["2026-03-31 130", "2026-04-01 1000"]).await;
        check(|it| it.by.team = true, &["30", "t 1100"]).await;
        check(|it| it.by.tag = true, &["30", "x 100", "y 1100"]).await;
        check(|it| (it.by.user, it.key) = (true, Some(ODD.into())), &["u 100"]).await;
        check(|it| (it.by.key, it.since) = (true, START.day().next()), &["a 1000"]).await;
        check(|it| (it.team, it.until) = (Some("t".into()), Some(START.day())), &["100"]).await;
        check(|it| (it.by.tag, it.tag) = (true, Some("x".into())), &["x 100"]).await;
        store.flush().await.unwrap();
    }
    let by = Grouping { key: true, ..Grouping::default() };
    let too_fine = store.usage(UsageFilter { by, max_groups: Some(1), ..UsageFilter::default() });
    assert!(too_fine.await.unwrap_err().is::<TooManyGroups>());
}

async fn the_log_is_filtered_newest_first_and_bounded(store: &dyn Store) {
    store.set_retention(Retention { records: 600, ..Retention::default() });
    let records: Vec<_> = (0..700).map(|n| record(["a", "b"][n % 2], at(n as u64), 1, 1)).collect();
    records.iter().for_each(|record| store.settle(&[], record.clone()));
    store.flush().await.unwrap();
    let all = store.logs(LogFilter { limit: 1000, ..LogFilter::default() }).await.unwrap();
    assert!(all.iter().eq(records.iter().rev().take(600)));
    let filter = LogFilter {
        key: Some("b".into()),
        model: None,
        since: at(102),
        until: Some(at(110)),
        limit: 3,
    };
    let moments: Vec<_> =
        store.logs(filter).await.unwrap().iter().map(|record| record.at).collect();
    assert_eq!(moments, [at(109), at(107), at(105)]);
    assert_eq!(spent(store).await, 350);
}

async fn old_records_are_pruned(store: &dyn Store) {
    store.set_retention(Retention { age: Duration::from_secs(60), ..Retention::default() });
    let now = Millis::now();
    for moment in [now, now.plus(Duration::from_secs(3600))] {
        store.settle(&[], record("old", moment, 1, 1));
        store.flush().await.unwrap();
    }
    let left = store.logs(LogFilter { limit: 9, ..LogFilter::default() }).await.unwrap();
    assert!(left.iter().all(|record| record.at != now), "{left:?}");
}

async fn the_cache_expires_evicts_and_clears(store: &dyn Store) {
    let body = Bytes::from_static(b"\xff123456789");
    let other = Blob { pool: Pool::Responses, key: [9; 32], body: body.clone(), expires: at(99) };
    store.put_blob(other, START, 25).await.unwrap();
    for n in [1, 2, 3, 3] {
        let entry = Blob {
            pool: Pool::Cache,
            key: [n; 32],
            body: body.clone(),
            expires: at(10 + u64::from(n)),
        };
        store.put_blob(entry, START, 25).await.unwrap();
    }
    let get = async |n, second| store.blob(Pool::Cache, [n; 32], at(second)).await.unwrap();
    assert_eq!([get(1, 0).await, get(2, 0).await], [None, Some(body.clone())]);
    assert_eq!([get(2, 12).await, get(3, 12).await], [None, Some(body.clone())]);
    store.clear_blobs(Pool::Cache).await.unwrap();
    assert_eq!([get(3, 0).await, get(9, 0).await], [None, None]);
    assert_eq!(store.blob(Pool::Responses, [9; 32], START).await.unwrap(), Some(body));
}

async fn an_entry_changes_only_from_its_current_value(store: &dyn Store) {
    let empty = store.entries(None).await.unwrap().unwrap();
    assert!(store.entries(Some(empty.revision)).await.unwrap().is_none());
    assert!(store.swap(swap(None, Some("1"))).await.unwrap());
    assert!(!store.swap(swap(None, Some("2"))).await.unwrap());
    assert!(store.swap(swap(Some("1"), Some("3"))).await.unwrap());
    assert_eq!(store.entries(Some(empty.revision)).await.unwrap().unwrap().values["n"], "3");
    assert!(store.swap(swap(Some("3"), None)).await.unwrap());
    assert!(store.entries(Some(empty.revision)).await.unwrap().unwrap().values.is_empty());
}

async fn any_name_and_any_amount_can_be_booked(store: &dyn Store) {
    let long: smol_str::SmolStr =
        std::iter::repeat_with(|| fastrand::char(..)).take(3000).collect::<String>().into();
    let labels = Labels { tags: Some(long.clone()), ..Labels::default() };
    for model in ["a\0", "a\u{fffd}"] {
        let plain = record("a", START, 1, 5);
        let (sponsors, labels) = (vec![long.clone()], labels.clone());
        store.settle(&[], Record { model: model.into(), sponsors, labels, ..plain });
    }
    store.settle(&[], record("b", START, 1, i64::MAX as u64));
    store.flush().await.unwrap();
    assert_eq!(spent(store).await, 10);
    let period = Period { account: long, since: Day::FIRST };
    assert_eq!(store.spent(vec![period]).await.unwrap(), [Microdollars(10)]);
}

async fn a_call_that_leaves_before_its_verdict_holds_nothing(store: &dyn Store) {
    let left = budgeted(100, 100);
    let mut asking = Box::pin(verdict(store, &left, START));
    let has_verdict = (&mut asking).now_or_never().is_some();
    store.flush().await.unwrap();
    drop(asking);
    if has_verdict {
        store.settle(std::slice::from_ref(&left.hold), record("a", START, 0, 0));
    }
    assert_eq!(verdict(store, &budgeted(100, 1), START).await, Verdict::HasRoom);
}

macro_rules! on_every_store {
    ($($behaviour:ident),* $(,)?) => {$(
        mod $behaviour {
            #[tokio::test]
            async fn memory() {
                super::$behaviour(&super::Memory::default()).await;
            }

            #[tokio::test]
            async fn sqlite() {
                let dir = tempfile::tempdir().unwrap();
                super::$behaviour(&super::Sqlite::open(&dir.path().join("db")).await.unwrap()).await;
            }

            #[cfg(unix)]
            #[tokio::test]
            async fn redis() {
                let server = super::RedisServer::start().await;
                super::$behaviour(&server.store()).await;
            }

            #[cfg(unix)]
            #[tokio::test]
            async fn postgres() {
                let server = super::PostgresServer::start();
                super::$behaviour(&super::Postgres::new(&server.url()).unwrap()).await;
            }
        }
    )*};
}

on_every_store! {
    fifty_at_once_against_a_rate_of_ten_admit_ten,
    fifty_at_once_against_a_budget_for_ten_admit_ten,
    the_window_slides,
    tokens_are_held_and_then_counted_as_used,
    a_hold_gives_way_to_the_real_cost,
    a_budget_counts_only_its_period,
    a_call_takes_room_in_all_its_accounts_or_in_none,
    usage_is_filtered_and_summed_by_any_of_its_parts,
    the_log_is_filtered_newest_first_and_bounded,
    old_records_are_pruned,
    the_cache_expires_evicts_and_clears,
    an_entry_changes_only_from_its_current_value,
    any_name_and_any_amount_can_be_booked,
    a_call_that_leaves_before_its_verdict_holds_nothing,
}

struct RedisServer {
    process: Child,
    dir: tempfile::TempDir,
}

impl RedisServer {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--unixsocket", "socket"]).current_dir(&dir);
        let server = Self {
            process: command.stdout(Stdio::null()).spawn().expect("redis-server is on PATH"),
            dir,
        };
        let answering = async {
            while server.store().entries(None).await.is_err() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(90), answering).await.unwrap();
        server
    }

    fn url(&self) -> String {
        format!("redis+unix://{}/socket", self.dir.path().display())
    }

    fn store(&self) -> Redis {
        Redis::new(&self.url()).unwrap()
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_hold_of_a_silent_gateway_gives_way_to_its_checkpoint_until_it_returns() {
    let server = RedisServer::start().await;
    let (silent, other, claim) = (server.store(), server.store(), budgeted(100, 100));
    let used = |cost| Record { id: claim.hold.id, ..record("a", START, 1, cost) };
    assert_eq!(verdict(&silent, &claim, START).await, Verdict::HasRoom);
    silent.checkpoint(used(30));
    silent.flush().await.unwrap();
    assert_eq!(verdict(&other, &budgeted(100, 1), at(1)).await, Verdict::Crowded);
    assert_eq!(spent(&other).await, 0);

    let later = START.plus(super::redis::layout::LEASE);
    assert_eq!(verdict(&other, &budgeted(100, 1), later).await, Verdict::HasRoom);
    assert_eq!(spent(&other).await, 30);
    silent.settle(std::slice::from_ref(&claim.hold), used(45));
    assert_eq!(spent(&silent).await, 45);
}

#[cfg(unix)]
#[tokio::test]
async fn on_postgres_a_silent_gateways_checkpoint_is_booked_until_it_returns_for_its_holds() {
    let server = PostgresServer::start();
    let [silent, other] = [(); 2].map(|()| Postgres::new(&server.url()).unwrap());
    let (ending, lasting) = (budgeted(100, 10), budgeted(100, 90));
    let used = |cost| Record { id: ending.hold.id, ..record("a", START, 1, cost) };
    assert_eq!(admitted(&silent, &[ending.clone(), lasting]).await, 2);
    silent.checkpoint(used(30));
    silent.flush().await.unwrap();
    assert_eq!(verdict(&other, &budgeted(100, 1), START).await, Verdict::Crowded);
    assert_eq!(spent(&other).await, 0);

    // The checkpoint may have left a round pending, which would renew the lease.
    silent.flush().await.unwrap();
    server.end_leases();
    assert_eq!(spent(&other).await, 30);
    assert_eq!(verdict(&other, &budgeted(100, 1), START).await, Verdict::HasRoom);
    silent.settle(std::slice::from_ref(&ending.hold), used(45));
    assert_eq!(spent(&silent).await, 45);
    assert_eq!(verdict(&other, &budgeted(100, 1), START).await, Verdict::Crowded);
}

#[cfg(unix)]
#[tokio::test]
async fn holds_are_taken_again_when_redis_is_emptied() {
    let server = RedisServer::start().await;
    let (store, claim) = (server.store(), budgeted(100, 100));
    assert_eq!(verdict(&store, &claim, START).await, Verdict::HasRoom);
    ::redis::cmd("FLUSHALL").exec(&mut ::redis::Client::open(server.url()).unwrap()).unwrap();
    for _ in 0..3 {
        assert_eq!(verdict(&store, &budgeted(100, 1), START).await, Verdict::Crowded);
    }
    store.settle(&[claim.hold], record("a", START, 1, 1));
    assert_eq!(verdict(&store, &budgeted(100, 1), START).await, Verdict::HasRoom);
}

#[cfg(unix)]
#[tokio::test]
async fn of_two_gateways_that_write_entries_back_the_one_that_looked_last_wins() {
    let server = RedisServer::start().await;
    let (stale, fresh, late) = (server.store(), server.store(), server.store());
    let value =
        async |store: &Redis| store.entries(None).await.unwrap().unwrap().values["n"].clone();
    fresh.swap(swap(None, Some("valid"))).await.unwrap();
    value(&stale).await;
    fresh.swap(swap(Some("valid"), Some("revoked"))).await.unwrap();
    value(&fresh).await;
    ::redis::cmd("FLUSHALL").exec(&mut ::redis::Client::open(server.url()).unwrap()).unwrap();
    assert_eq!([value(&stale).await, value(&late).await], ["valid"; 2]);
    assert_eq!([value(&fresh).await, value(&late).await, value(&stale).await], ["revoked"; 3]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_gateway_whose_clock_is_ahead_ends_no_lease_early() {
    let server = RedisServer::start().await;
    let (store, now) = (server.store(), Millis::now());
    assert_eq!(verdict(&store, &budgeted(100, 100), now).await, Verdict::HasRoom);
    store.checkpoint(record("a", now, 1, 30));
    store.flush().await.unwrap();
    let lapse = ::redis::Script::new(concat!(
        include_str!("redis/holds.lua"),
        include_str!("redis/lapse.lua")
    ));
    let (prefix, clock, lease, input) = super::redis::layout::arguments("{}");
    let mut client = ::redis::Client::open(server.url()).unwrap();
    lapse.arg((prefix, clock + 10 * lease, lease, input)).invoke::<()>(&mut client).unwrap();
    assert_eq!(spent(&store).await, 0);
}

#[cfg(unix)]
#[tokio::test]
async fn redis_keeps_no_window_for_a_limit_that_a_key_does_not_have() {
    let server = RedisServer::start().await;
    let (store, claim) = (server.store(), budgeted(100, 1));
    assert_eq!(verdict(&store, &claim, START).await, Verdict::HasRoom);
    store.settle(&[claim.hold], record("a", START, 5, 1));
    store.flush().await.unwrap();
    let mut client = ::redis::Client::open(server.url()).unwrap();
    let kept: Vec<String> = ::redis::cmd("KEYS").arg("*:a").query(&mut client).unwrap();
    assert_eq!(kept, ["crabtalk:1:spend:a"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_that_was_made_beforehand_becomes_private() {
    use std::os::unix::fs::PermissionsExt;

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    std::fs::File::create(&path)
        .unwrap()
        .set_permissions(PermissionsExt::from_mode(0o644))
        .unwrap();
    let store = Sqlite::open(&path).await.unwrap();
    assert!(store.swap(swap(None, Some("a provider's key"))).await.unwrap());
    for file in ["db", "db-wal"] {
        assert_eq!(dir.path().join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    store.flush().await.unwrap();
    let restored = dir.path().join("restored");
    std::fs::write(&restored, std::fs::read(&path).unwrap()).unwrap();
    std::fs::set_permissions(&restored, PermissionsExt::from_mode(0o644)).unwrap();
    Sqlite::open(&restored).await.unwrap();
    assert_eq!(restored.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn two_processes_on_one_file_see_each_others_spend() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let (first, second) = tokio::try_join!(Sqlite::open(&path), Sqlite::open(&path)).unwrap();
    assert_eq!(verdict(&second, &budgeted(100, 0), START).await, Verdict::HasRoom);
    second.settle(&[], record("a", START, 1, 30));
    first.settle(&[], record("a", START, 1, 70));
    first.flush().await.unwrap();
    assert_eq!(verdict(&second, &budgeted(100, 0), at(1)).await, used_up(100));
}

#[tokio::test]
async fn a_full_disk_gives_errors_loses_no_usage_and_recovers() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let store = Sqlite::open(&path).await.unwrap();
    store.limit_pages(1).await.unwrap();
    (0..500).for_each(|_| store.settle(&[], record("a", START, 1, 1)));
    assert!(format!("{:#}", store.flush().await.unwrap_err()).contains("full"));
    assert!(store.swap(swap(None, Some(&"x".repeat(9000)))).await.is_err());
    assert_eq!(verdict(&store, &budgeted(500, 1), START).await, used_up(500));
    assert_eq!(spent(&store).await, 500);

    store.limit_pages(1 << 20).await.unwrap();
    store.flush().await.unwrap();
    assert_eq!(spent(&Sqlite::open(&path).await.unwrap()).await, 500);
}

#[tokio::test]
async fn a_file_from_a_newer_release_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    assert!(format!("{:#}", Sqlite::open(&path).await.err().unwrap()).contains("newer CrabTalk"));
}

#[tokio::test]
async fn a_database_of_the_first_schema_keeps_its_usage() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let filled = r#"INSERT INTO usage VALUES ('a', 1, 'm', 1, 0, 0, 0, 0, 0, 0, 7);
        INSERT INTO log VALUES (1, 5, '{"id":"req_01","at":5,"key":"a","route":"agent","model":"m",
        "provider":"p","status":200,"latency_ms":1,"first_token_ms":null,"retries":0,"cached":false,
        "counts":[1,0,0,0,0,0,0,7],"error":null}'); PRAGMA user_version = 1"#;
    let script = [include_str!("sqlite/schema.sql"), filled].concat();
    rusqlite::Connection::open(&path).unwrap().execute_batch(&script).unwrap();
    let store = Sqlite::open(&path).await.unwrap();
    store.recover(&|_| true).await.unwrap();
    assert_eq!(spent(&store).await, 7);
    let log = store.logs(LogFilter { limit: 9, ..LogFilter::default() }).await.unwrap();
    assert!(log.iter().map(|record| record.counts.cost.0).eq([7]));
}
