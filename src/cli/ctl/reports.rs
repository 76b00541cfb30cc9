//! `crabtalk ctl usage`, `budget` and `logs`.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::entries::Ctl;
use crate::chat::Microdollars;
use crate::cli::table;
use crate::cli::usage::{self, Filter};
use crate::router::ledger::{BudgetLine, LogLine, UsageLine};

#[derive(clap::Args)]
pub struct UsageArgs {
    #[command(flatten)]
    filter: Filter,
    /// Keep the days apart
    #[arg(long)]
    by_day: bool,
}

#[derive(clap::Args)]
pub struct LogsArgs {
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
    /// Only this model's
    #[arg(long)]
    model: Option<String>,
    /// From this time on: Unix milliseconds, or RFC 3339
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<u64>,
    /// Up to this time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<u64>,
    /// How many to show [default: 100]
    #[arg(long)]
    limit: Option<u64>,
}

fn moment(text: &str) -> Result<u64, &'static str> {
    let written = || u64::try_from(text.parse::<Timestamp>().ok()?.as_millisecond()).ok();
    text.parse()
        .ok()
        .or_else(written)
        .ok_or("expected Unix milliseconds, or a time such as 2027-01-31T18:00:00Z")
}

fn dollars(sum: f64) -> String {
    Microdollars::from_dollars(sum).to_string()
}

pub(super) async fn usage(ctl: &Ctl, UsageArgs { filter, by_day }: UsageArgs) -> Result<()> {
    let by = filter.query(by_day)?.grouping();
    let query = [
        ("key", filter.key),
        ("model", filter.model),
        ("team", filter.team),
        ("user", filter.user),
        ("tag", filter.tag),
        ("by", filter.by),
        ("since", filter.since.map(|day| day.to_string())),
        ("until", filter.until.map(|day| day.to_string())),
        ("by_day", Some(by_day.to_string())),
    ];
    let reply = ctl.gateway.get(&["v1", "usage"], &query).await?;
    if ctl.json {
        table::print_json(&reply)
    } else {
        usage::print(&serde_json::from_value::<Vec<UsageLine>>(reply)?, by, filter.csv)
    }
}

pub(super) async fn budget(ctl: &Ctl) -> Result<()> {
    let reply = ctl.gateway.get(&["v1", "budget"], &[]).await?;
    if ctl.json {
        return table::print_json(&reply);
    }
    let row = |line: BudgetLine| {
        let [spent, budget, left] =
            [line.spent_usd, line.budget_usd, line.remaining_usd].map(dollars);
        vec![line.key, spent, budget, left, line.resets_on.unwrap_or_else(|| "never".into())]
    };
    let lines: Vec<BudgetLine> = serde_json::from_value(reply)?;
    table::print(&["KEY", "SPENT", "BUDGET", "REMAINING", "RESETS"], lines.into_iter().map(row))
}

pub(super) async fn logs(
    ctl: &Ctl,
    LogsArgs { key, model, since, until, limit }: LogsArgs,
) -> Result<()> {
    let [since, until, limit] =
        [since, until, limit].map(|number| number.map(|number| number.to_string()));
    let query =
        [("key", key), ("model", model), ("since", since), ("until", until), ("limit", limit)];
    let reply = ctl.gateway.get(&["v1", "logs"], &query).await?;
    if ctl.json {
        return table::print_json(&reply);
    }
    let zone = TimeZone::system();
    let row = |line: LogLine| {
        let time = Timestamp::from_millisecond(line.timestamp as i64).unwrap_or_default();
        let about = if line.estimated { "~" } else { "" };
        vec![
            zone.to_datetime(time).strftime("%F %T").to_string(),
            line.key,
            line.model,
            if line.cached { "(cache)".into() } else { line.provider },
            line.status.to_string(),
            format!("{} ms", line.latency_ms),
            format!("{about}{}+{}", line.prompt_tokens, line.completion_tokens),
            format!("{about}{}", dollars(line.cost_usd)),
            line.error.unwrap_or_default(),
        ]
    };
    let lines: Vec<LogLine> = serde_json::from_value(reply)?;
    let headings =
        ["TIME", "KEY", "MODEL", "PROVIDER", "STATUS", "LATENCY", "TOKENS", "COST", "ERROR"];
    table::print(&headings, lines.into_iter().map(row))
}
