//! `crabtalk mcp`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

use super::table::{self, say};
use super::{Context, daemon};
use crate::config::{Config, McpServer, Source, check_name, edit};
use crate::mcp::{self, Login, State};
use crate::protocol::{Request, Response};
use crate::search::excerpt;

const LOGIN_TIME: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk mcp add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  crabtalk mcp add tracker https://example.com/mcp
  crabtalk mcp login tracker")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print listings as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the servers, with their state if the daemon is running
    #[command(alias = "ls")]
    List,
    /// Connect to each server once and report; fails if any is down
    Check,
    /// Add a server: `add NAME URL`, or `add NAME -- COMMAND ARGS...`
    Add(Add),
    /// Remove a server and its sign-in
    #[command(alias = "remove")]
    Rm { name: String },
    /// Sign in to a server with OAuth
    Login {
        name: String,
        /// Print the page's address without opening it
        #[arg(long)]
        no_browser: bool,
        /// The loopback port that the browser is sent back to [default: any]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Delete a server's sign-in
    Logout { name: String },
    /// Start a disabled server again
    Enable { name: String },
    /// Stop a server but keep its settings
    Disable { name: String },
}

#[derive(clap::Args)]
struct Add {
    /// Its tools will be named NAME__TOOL
    name: String,
    /// A URL, or a command and its arguments
    #[arg(required_unless_present = "url", conflicts_with = "url")]
    target: Vec<String>,
    /// The address of an HTTP server
    #[arg(long)]
    url: Option<String>,
    /// A variable for the command
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for every request
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The server needs `crabtalk mcp login`
    #[arg(long)]
    auth: bool,
    /// Seconds for one tool call [default: 120]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// Leave it down when it fails
    #[arg(long)]
    no_restart: bool,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    source: String,
    /// The program, or the URL without what could be a secret.
    target: String,
    enabled: bool,
    state: String,
    tools: Option<usize>,
    problem: Option<String>,
}

pub(super) async fn run(context: &Context, Args { command, json }: Args) -> Result<ExitCode> {
    let config = context.config()?;
    let done = match command.unwrap_or(Command::List) {
        Command::List => return list(context, &config, json).await,
        Command::Check => return check(context, &config, json).await,
        Command::Add(server) => add(context, &config, &server)?,
        Command::Rm { name } => remove(context, find(&config, &name)?)?,
        Command::Login { name, no_browser, port } => {
            let signing_in = log_in(context, find(&config, &name)?, !no_browser, port.unwrap_or(0));
            let outcome = tokio::time::timeout(LOGIN_TIME, signing_in).await;
            outcome
                .ok()
                .context("no answer within 5 minutes")
                .flatten()
                .with_context(|| format!("cannot sign in to {name}"))?;
            format!("Signed in to {name}.")
        }
        Command::Logout { name } => {
            ensure!(mcp::log_out(&context.home, &name)?, "there is no sign-in for `{name}`");
            format!("Signed out of {name}.")
        }
        Command::Enable { name } => switch(context, &config, &name, true)?,
        Command::Disable { name } => switch(context, &config, &name, false)?,
    };
    say(&done)?;
    daemon::reload_if_running(context).await?;
    Ok(ExitCode::SUCCESS)
}

async fn list(context: &Context, config: &Config, json: bool) -> Result<ExitCode> {
    let mut rows = configured(config);
    if let Ok(mut client) = daemon::connect(context).await {
        let Response::McpList(list) = client.request(Request::ListMcps(Default::default())).await?
        else {
            bail!("the daemon did not answer with a list of servers");
        };
        for live in list.mcps.into_iter().filter(|live| live.enabled) {
            let row =
                rows.entry(live.name.clone()).or_insert_with(|| service(&live.name, &live.url));
            (row.state, row.tools) = (live.status, Some(live.tool_count as usize));
            row.problem = Some(live.problem).filter(|problem| !problem.is_empty());
        }
    }
    print(rows, json)?;
    Ok(ExitCode::SUCCESS)
}

async fn check(context: &Context, config: &Config, json: bool) -> Result<ExitCode> {
    let mut rows = configured(config);
    let statuses = mcp::check(&context.home, config).await;
    let all_up = statuses.iter().all(|status| status.state == State::Ready);
    for status in statuses {
        let url = status.discovered_at.unwrap_or_default();
        let row = rows.entry(status.name.clone()).or_insert_with(|| service(&status.name, &url));
        (row.state, row.tools, row.problem) =
            (status.state.to_string(), Some(status.tool_count), status.error);
    }
    print(rows, json)?;
    Ok(if all_up { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn configured(config: &Config) -> BTreeMap<String, Row> {
    let row = |server: &McpServer| {
        let enabled = !config.disabled.mcps.contains(&server.name);
        let source = match &server.source {
            Source::Local => "local".into(),
            Source::Package(id) => id.clone(),
        };
        let target = match server.endpoint() {
            Ok(Some(url)) => url.origin().ascii_serialization() + url.path(),
            Ok(None) => {
                config.unexpand(format!("{} {}", server.command, server.args.join(" ")).trim_end())
            }
            Err(_) => "(not a URL)".into(),
        };
        let state = if enabled { "not started" } else { "disabled" }.into();
        Row { name: server.name.clone(), source, target, enabled, state, ..Default::default() }
    };
    config.mcps.iter().map(|(name, server)| (name.clone(), row(server))).collect()
}

fn service(name: &str, url: &str) -> Row {
    Row {
        name: name.into(),
        source: "service".into(),
        target: url.into(),
        enabled: true,
        ..Default::default()
    }
}

fn print(rows: BTreeMap<String, Row>, json: bool) -> Result<()> {
    if json {
        return table::print_json(&rows.values().collect::<Vec<_>>());
    }
    if rows.is_empty() {
        return say("No MCP servers yet. `crabtalk mcp add` adds one.");
    }
    let cells = |row: &Row| {
        let tools = row.tools.map(|count| count.to_string()).unwrap_or_default();
        vec![
            row.name.clone(),
            row.source.clone(),
            row.state.clone(),
            tools,
            excerpt(&row.target, 60),
        ]
    };
    table::print(&["NAME", "SOURCE", "STATE", "TOOLS", "TARGET"], rows.values().map(cells))?;
    let problems =
        rows.values().filter_map(|row| Some(format!("\n{}: {}", row.name, row.problem.as_ref()?)));
    match problems.collect::<String>().as_str() {
        "" => Ok(()),
        problems => say(problems),
    }
}

fn add(context: &Context, config: &Config, server: &Add) -> Result<String> {
    let name = &server.name;
    check_name("MCP server", name)?;
    let taken = config.mcps.get(name).is_some_and(|existing| existing.source == Source::Local);
    ensure!(!taken, "an MCP server named `{name}` exists; `crabtalk mcp rm {name}` removes it");
    let table = server.table()?;
    edit::manifest(&context.home, &context.env, |file| edit::patch(file, &["mcps", name], &table))?;
    let next = if server.auth { format!("login {name}") } else { "check".into() };
    Ok(format!("Added {name} to {}. Next: crabtalk mcp {next}", context.home.manifest().display()))
}

impl Add {
    /// The server's table. A key that keeps its default is null, and so is not written.
    fn table(&self) -> Result<Value> {
        let words = match self.target.as_slice() {
            // A whole command line in one pair of quotes.
            [line] if !line.contains("://") && which::which(line).is_err() => {
                shlex::split(line).unwrap_or_default()
            }
            words => words.to_vec(),
        };
        let mut table = match (&self.url, words.as_slice()) {
            (Some(url), _) => self.remote(url)?,
            (None, [url]) if url.contains("://") => self.remote(url)?,
            (None, [command, args @ ..]) if !command.contains("://") => {
                ensure!(
                    self.header.is_empty() && !self.auth,
                    "--header and --auth are for a server with a URL"
                );
                let env = pairs(&self.env, '=').context("--env takes NAME=VALUE")?;
                // `node server.js` means the file here, not one in the daemon's folder.
                let is_here =
                    |word: &String| Path::new(word).is_relative() && Path::new(word).exists();
                let cwd = words.iter().any(is_here).then(std::env::current_dir).transpose()?;
                let args = (!args.is_empty()).then_some(args);
                json!({"command": command, "args": args, "env": env, "cwd": cwd.as_deref().and_then(Path::to_str)})
            }
            _ => bail!("give either a URL alone, or a command and its arguments"),
        };
        table["timeout"] = self.timeout.into();
        table["auto_restart"] = self.no_restart.then_some(false).into();
        Ok(table)
    }

    fn remote(&self, url: &str) -> Result<Value> {
        ensure!(self.env.is_empty(), "--env is for a command; an HTTP server takes --header");
        if !url.contains("${") {
            McpServer { url: Some(url.into()), ..Default::default() }.endpoint()?;
        }
        let headers = pairs(&self.header, ':').context("--header takes 'NAME: VALUE'")?;
        Ok(json!({"url": url, "headers": headers, "auth": self.auth.then_some(true)}))
    }
}

/// A table of `NAME<separator>VALUE` items, or null for none. `None` if one is malformed.
fn pairs(items: &[String], separator: char) -> Option<Value> {
    let pair = |item: &String| {
        let (name, value) = item.split_once(separator)?;
        let value = if separator == ':' { value.trim() } else { value };
        (!name.is_empty() && !name.contains(char::is_whitespace))
            .then(|| (name.to_owned(), value.to_owned()))
    };
    if items.is_empty() { Some(Value::Null) } else { items.iter().map(pair).collect() }
}

fn remove(context: &Context, server: &McpServer) -> Result<String> {
    let (Context { home, env, .. }, name) = (context, server.name.as_str());
    if let Source::Package(id) = &server.source {
        bail!(
            "`{name}` belongs to a package: use `crabtalk mcp disable {name}` or `crabtalk rm {id}`"
        );
    }
    edit::config(home, env, |file| edit::patch(file, &["mcps", name], &Value::Null))?;
    edit::manifest(home, env, |file| edit::patch(file, &["mcps", name], &Value::Null))?;
    edit::set_enabled(home, env, "mcps", name, true)?;
    mcp::log_out(home, name)?;
    Ok(format!("Removed {name}."))
}

fn switch(context: &Context, config: &Config, name: &str, enabled: bool) -> Result<String> {
    if !context.home.port_file(name).exists() && !config.disabled.mcps.iter().any(|off| off == name)
    {
        find(config, name)?;
    }
    edit::set_enabled(&context.home, &context.env, "mcps", name, enabled)?;
    Ok(format!("{} {name}.", if enabled { "Enabled" } else { "Disabled" }))
}

async fn log_in(context: &Context, server: &McpServer, browse: bool, port: u16) -> Result<()> {
    let login = Login::begin(&context.home, server, port).await?;
    say(&format!("Open this page to sign in:\n\n{}\n", login.page()))?;
    if std::io::stdin().is_terminal() {
        say("If the browser is on another machine, paste here the address that it ends up at.")?;
    }
    if browse {
        super::browser::open(&context.env, login.page());
    }
    let redirect = tokio::select! {
        redirect = login.redirected() => redirect?,
        Ok(pasted) = pasted_url() => pasted,
    };
    login.finish(&redirect).await
}

/// The first URL on standard input. A plain thread reads it, since that read cannot be cancelled.
fn pasted_url() -> tokio::sync::oneshot::Receiver<Url> {
    let (found, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| {
        let mut lines = std::io::stdin().lines().map_while(Result::ok);
        lines.find_map(|line| line.trim().parse().ok()).map(|url| found.send(url))
    });
    receiver
}

fn find<'a>(config: &'a Config, name: &str) -> Result<&'a McpServer> {
    let server = config.mcps.get(name);
    server
        .with_context(|| format!("no MCP server is named `{name}`; `crabtalk mcp list` shows them"))
}
