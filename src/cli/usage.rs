//! `crabtalk usage`: reads the ledger's store, so nothing need be running.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use jiff::civil::Date;

use super::{Context, table};
use crate::chat::Microdollars;
use crate::config::Config;
use crate::config::ledger::Location;
use crate::router::ledger::{Grouping, Ledger, UsageLine, UsageQuery};

const EXAMPLES: &str = "\
Examples:
  crabtalk usage --key agent:crab --since 2027-01-01
  crabtalk usage --total --by team,model
  crabtalk usage --team search --csv > spend.csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Sum the days
    #[arg(long)]
    total: bool,
    /// Read the store that this gateway config names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
}

#[derive(Clone, clap::Args)]
pub struct Filter {
    /// Only this key's; an agent's is agent:NAME
    #[arg(long)]
    pub key: Option<String>,
    /// Only this model's
    #[arg(long)]
    pub model: Option<String>,
    /// Only this team's
    #[arg(long)]
    pub team: Option<String>,
    /// Only this end user's
    #[arg(long)]
    pub user: Option<String>,
    /// Only the calls with this tag
    #[arg(long)]
    pub tag: Option<String>,
    /// What to keep apart: any of team, key, user, tag and model [default: key,model]
    #[arg(long, value_name = "LIST", value_parser = grouping)]
    pub by: Option<String>,
    /// Print CSV
    #[arg(long)]
    pub csv: bool,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub since: Option<Date>,
    /// The last day
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub until: Option<Date>,
}

impl Filter {
    pub(super) fn query(&self, by_day: bool) -> Result<UsageQuery> {
        if let Some((since, until)) = self.since.zip(self.until) {
            ensure!(since <= until, "--since {since} is after --until {until}");
        }
        let Self { key, model, team, user, tag, by, since, until, .. } = self.clone();
        let (by, max_lines) = (by.and_then(|list| list.parse().ok()), None);
        Ok(UsageQuery { key, model, team, user, tag, since, until, by, by_day, max_lines })
    }
}

fn grouping(list: &str) -> Result<String, String> {
    list.parse::<Grouping>().map(|_| list.to_owned())
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let config = match &args.config {
        Some(path) => Config::load_file(path, &context.env)?,
        None => context.config()?,
    };
    let query = args.filter.query(!args.total)?;
    let lines = match Location::of(&config, &context.home) {
        Location::Memory => {
            bail!("this config keeps usage in memory: ask its gateway with `crabtalk ctl usage`")
        }
        Location::Sqlite(file) if !file.exists() => Vec::new(),
        _ => Ledger::open_quietly(&context.home, &config).await?.usage(&query).await?,
    };
    if args.json {
        table::print_json(&lines)
    } else {
        print(&lines, query.grouping(), args.filter.csv)
    }
    .map(|()| ExitCode::SUCCESS)
}

pub(super) fn print(lines: &[UsageLine], by: Grouping, as_csv: bool) -> Result<()> {
    if as_csv {
        return print_csv(lines, by);
    }
    if lines.is_empty() {
        println!("No usage recorded.");
        return Ok(());
    }
    let mut headings: Vec<_> = headings(by).map(str::to_uppercase).collect();
    let row = |line| {
        let names = names(line).map(|name| if name.is_empty() { "-" } else { name }.to_owned());
        names.chain(sums(std::slice::from_ref(line))).collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = lines.iter().map(row).collect();
    // A call with several tags is on several lines, so those do not add up.
    if lines.len() > 1 && !by.tag {
        let names = std::iter::once("Total").chain(std::iter::repeat("")).take(headings.len());
        rows.push(names.map(String::from).chain(sums(lines)).collect());
    }
    headings
        .extend(["REQUESTS", "PROMPT", "CACHED", "COMPLETION", "COST", "SAVED"].map(String::from));
    table::print(&headings.iter().map(String::as_str).collect::<Vec<_>>(), rows)?;
    if lines.iter().any(|line| line.estimated_requests > 0) {
        println!("\n~ includes estimates, for requests that ended without the provider's count.");
    }
    Ok(())
}

fn headings(by: Grouping) -> impl Iterator<Item = &'static str> {
    let Grouping { day, team, key, user, tag, model } = by;
    let all = ["day", "team", "key", "user", "tag", "model"].into_iter();
    all.zip([day, team, key, user, tag, model]).filter_map(|(heading, is)| is.then_some(heading))
}

/// In the order of the headings.
fn names(line: &UsageLine) -> impl Iterator<Item = &str> {
    let UsageLine { day, team, key, user, tag, model, .. } = line;
    [day, team, key, user, tag, model].into_iter().filter_map(Option::as_deref)
}

fn sums(lines: &[UsageLine]) -> [String; 6] {
    let sum = |count: fn(&UsageLine) -> u64| lines.iter().map(count).sum::<u64>();
    let dollars =
        |amount: fn(&UsageLine) -> f64| Microdollars::from_dollars(lines.iter().map(amount).sum());
    let about = if sum(|line| line.estimated_requests) > 0 { "~" } else { "" };
    let (prompt, cached) = (sum(|line| line.prompt_tokens), sum(|line| line.cache_read_tokens));
    [
        sum(|line| line.requests).to_string(),
        prompt.to_string(),
        match cached {
            0 => "0".into(),
            _ => format!("{cached} ({:.0}%)", cached as f64 * 100.0 / prompt as f64),
        },
        sum(|line| line.completion_tokens).to_string(),
        format!("{about}{}", dollars(|line| line.cost_usd)),
        dollars(|line| line.cache_savings_usd).to_string(),
    ]
}

fn print_csv(lines: &[UsageLine], by: Grouping) -> Result<()> {
    const FIGURES: &str = "requests,estimated_requests,prompt_tokens,completion_tokens,\
        cache_read_tokens,cache_write_tokens,reasoning_tokens,cache_hit_rate,cache_savings_usd,cost_usd";
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    for heading in headings(by) {
        write!(out, "{heading},")?;
    }
    writeln!(out, "{FIGURES}")?;
    for line in lines {
        names(line).try_for_each(|name| write!(out, "{},", csv_text(name)))?;
        let counts = [
            line.requests,
            line.estimated_requests,
            line.prompt_tokens,
            line.completion_tokens,
            line.cache_read_tokens,
            line.cache_write_tokens,
            line.reasoning_tokens,
        ];
        counts.iter().try_for_each(|count| write!(out, "{count},"))?;
        writeln!(
            out,
            "{:.4},{:.6},{:.6}",
            line.cache_hit_rate, line.cache_savings_usd, line.cost_usd
        )?;
    }
    Ok(out.flush()?)
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn csv_text(name: &str) -> String {
    let name = crate::terminal::clean(name);
    let mark = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    match name.contains([',', ';', '"', '\n', '\t']) {
        true => format!("\"{mark}{}\"", name.replace('"', "\"\"")),
        false => format!("{mark}{name}"),
    }
}
