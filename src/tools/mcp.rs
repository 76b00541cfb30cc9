//! The tools of MCP servers: offered directly while they fit a budget, and through `mcp` past it.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::future::{BoxFuture, join_all};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Action, Call, Context, Effect, Invocation, Output, Tool, define, policy};
use crate::chat;
use crate::mcp::{Mcp, RemoteTool, Reply, Server};
use crate::search::{Index, excerpt};

/// What directly offered tools may add to a prompt, all servers together.
const DIRECT_TOOLS: usize = 20;
const DIRECT_BYTES: usize = 12_000;
const SEARCH_RESULTS: usize = 5;
const SERVER_NAMES_BYTES: usize = 200;
/// How much of a server's tool names the overview shows.
const OVERVIEW_BYTES: usize = 1_500;

pub fn tools(mcp: Mcp) -> Vec<Arc<dyn Tool>> {
    vec![Arc::new(McpTools(mcp))]
}

struct McpTools(Mcp);

/// A server with its tools as they were at one moment.
struct Shelf {
    server: Arc<Server>,
    tools: Arc<[RemoteTool]>,
}

#[derive(Deserialize, JsonSchema)]
struct Request {
    #[serde(default, alias = "query")]
    name: String,
    #[serde(alias = "arguments")]
    #[schemars(with = "Option<String>")]
    args: Option<Value>,
}

enum Intent<'a> {
    Invoke { server: &'a Server, tool: &'a RemoteTool, arguments: Map<String, Value> },
    Find { query: String, meant_to_call: bool },
}

impl Tool for McpTools {
    fn definitions<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>> {
        Box::pin(async move {
            self.0.discover().await;
            context.project.iter().for_each(|project| self.0.open_project(project));
            let servers = self.servers(context);
            let allowed = servers.iter().filter(|server| in_scope(context, server));
            join_all(allowed.map(|server| server.prepare()).collect::<Vec<_>>()).await;
            offer(context, &self.shelves(context))
        })
    }

    fn answers_to(&self, name: &str) -> bool {
        name == "mcp" || name.contains("__")
    }

    fn action(&self, context: &Context, call: &Call) -> Result<Action> {
        Ok(match self.intent(&self.shelves(context), call)? {
            Intent::Find { query, .. } => Action::new("mcp", Effect::Look).on(query),
            Intent::Invoke { server, tool, arguments } => {
                Action::new(tool.alias(), if tool.read_only { Effect::Query } else { Effect::Act })
                    .on(Value::Object(arguments).to_string())
                    .within(Some(server.call_timeout()))
            }
        })
    }

    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        invocation: &'a mut Invocation,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let shelves = self.shelves(context);
            match self.intent(&shelves, call)? {
                Intent::Invoke { server, tool, arguments } => {
                    ensure!(
                        invocation
                            .action
                            .as_ref()
                            .is_some_and(|judged| judged.tool == tool.alias()),
                        "the tool list has just changed; call again"
                    );
                    let Reply { text, media, is_error } =
                        server.call(&tool.name, arguments).await?;
                    Ok(Output { text, media, is_error })
                }
                Intent::Find { query, meant_to_call } => {
                    let (context, name) = (context.clone(), query.clone());
                    let found =
                        tokio::task::spawn_blocking(move || find(&context, &shelves, &query))
                            .await?;
                    ensure!(!meant_to_call, "no MCP tool is named `{name}`.\n{found}");
                    Ok(Output::text(found))
                }
            }
        })
    }
}

impl McpTools {
    /// What an editor lends is the owner's, whoever else speaks in that conversation.
    fn servers(&self, context: &Context) -> Vec<Arc<Server>> {
        let session = context.space.is_owners().then_some(context.session);
        self.0.servers_in(context.project.as_deref(), session)
    }

    /// The servers in scope.
    fn shelves(&self, context: &Context) -> Vec<Shelf> {
        let servers = self.servers(context);
        let allowed = servers.into_iter().filter(|server| in_scope(context, server));
        allowed.map(|server| Shelf { tools: server.tools(), server }).collect()
    }

    fn intent<'a>(&self, shelves: &'a [Shelf], call: &Call) -> Result<Intent<'a>> {
        let is_direct = call.name != "mcp";
        let (name, arguments) = if is_direct {
            (call.name.clone(), Some(call.arguments.clone()))
        } else {
            let Request { name, args } = call.parse()?;
            (name.trim().to_owned(), args.map(object).transpose()?.flatten())
        };
        let all =
            shelves.iter().flat_map(|shelf| shelf.tools.iter().map(|tool| (&*shelf.server, tool)));
        let mut own_name = all.clone().filter(|(_, tool)| tool.name == name);
        let unique = own_name.next().filter(|_| own_name.next().is_none());
        match (all.clone().find(|(_, tool)| tool.alias() == name).or(unique), arguments) {
            (Some((server, tool)), arguments) if arguments.is_some() || !tool.needs_arguments() => {
                Ok(Intent::Invoke { server, tool, arguments: arguments.unwrap_or_default() })
            }
            (Some(_), _) => Ok(Intent::Find { query: name, meant_to_call: false }),
            (None, arguments) => {
                self.refuse_out_of_scope(&name)?;
                let meant_to_call = is_direct || arguments.is_some_and(|given| !given.is_empty());
                Ok(Intent::Find { query: name, meant_to_call })
            }
        }
    }

    fn refuse_out_of_scope(&self, alias: &str) -> Result<()> {
        let servers = self.0.servers();
        match servers.iter().find(|server| server.tools().iter().any(|tool| tool.alias() == alias))
        {
            Some(server) => bail!(
                "the MCP server `{}` is not available to this agent: its `mcps` list leaves it out",
                server.name()
            ),
            None => Ok(()),
        }
    }
}

impl Shelf {
    /// The tools that no rule denies outright.
    fn permitted<'a>(&'a self, context: &'a Context) -> impl Iterator<Item = &'a RemoteTool> {
        self.tools.iter().filter(|tool| policy::offers(context, tool.alias()))
    }
}

fn in_scope(context: &Context, server: &Server) -> bool {
    // Any server may be a way to the web, so a local-only agent gets only those that it names.
    context.lineage().all(|agent| {
        (agent.mcps.is_empty() && !agent.local_only)
            || agent.mcps.iter().any(|name| name == server.name())
    })
}

/// Whole servers, smallest first, while the budget lasts; then `mcp` for the rest.
fn offer(context: &Context, shelves: &[Shelf]) -> Vec<chat::Tool> {
    let bytes = |tools: &[&RemoteTool]| tools.iter().map(|tool| tool.bytes).sum::<usize>();
    let mut servers: Vec<(&str, Vec<&RemoteTool>)> = shelves
        .iter()
        .map(|shelf| (shelf.server.name(), shelf.permitted(context).collect()))
        .collect();
    servers.sort_by_key(|(_, tools)| bytes(tools));

    let (mut direct, mut behind_mcp) = (Vec::new(), Vec::new());
    for (name, tools) in servers {
        if direct.len() + tools.len() <= DIRECT_TOOLS
            && bytes(&direct) + bytes(&tools) <= DIRECT_BYTES
        {
            direct.extend(tools);
        } else {
            behind_mcp.push(name);
        }
    }
    let mut definitions: Vec<_> = direct.into_iter().map(|tool| tool.definition.clone()).collect();
    if !behind_mcp.is_empty() {
        let servers = excerpt(&behind_mcp.join(", "), SERVER_NAMES_BYTES);
        let description = format!(
            "Find and call the tools of: {servers}. Keywords as name search, empty lists all. An \
             exact name calls that tool with args, a JSON object as text."
        );
        definitions.push(define::<Request>("mcp", &description));
    }
    definitions
}

/// `args` as an object, or as text that holds one. Empty text is no arguments.
fn object(args: Value) -> Result<Option<Map<String, Value>>> {
    match args {
        Value::String(text) if text.trim().is_empty() => Ok(None),
        Value::String(text) => serde_json::from_str(&text).context("`args` must be a JSON object"),
        other => serde_json::from_value(other).context("`args` must be a JSON object"),
    }
}

/// The best matches with their schemas, or else what there is.
fn find(context: &Context, shelves: &[Shelf], query: &str) -> String {
    if let Some(shelf) = shelves.iter().find(|shelf| shelf.server.name() == query) {
        return overview(context, shelf, usize::MAX);
    }
    let tools: Vec<_> = shelves.iter().flat_map(|shelf| shelf.permitted(context)).collect();
    let mut found: Vec<_> = tools.iter().copied().filter(|tool| tool.alias() == query).collect();
    if found.is_empty() && !query.is_empty() {
        let text = |tool: &RemoteTool| {
            format!("{} {} {}", tool.alias(), tool.name, tool.definition.description)
        };
        let index: Index<_> = tools.iter().map(|&tool| (tool, text(tool))).collect();
        found.extend(index.search(query, SEARCH_RESULTS).into_iter().copied());
    }
    if found.is_empty() && !query.is_empty() {
        let part = query.to_lowercase();
        let partial = tools.iter().filter(|tool| tool.alias().to_lowercase().contains(&part));
        found.extend(partial.take(SEARCH_RESULTS));
    }
    if !found.is_empty() {
        let describe = |tool: &RemoteTool| {
            let chat::Tool { name, description, parameters, .. } = &tool.definition;
            format!("\n\n{name}: {description}\nargs: {}", **parameters)
        };
        return format!(
            "Call one by its exact name:{}",
            found.into_iter().map(describe).collect::<String>()
        );
    }
    let servers: Vec<_> =
        shelves.iter().map(|shelf| overview(context, shelf, OVERVIEW_BYTES)).collect();
    match (servers.is_empty(), query.is_empty()) {
        (true, _) => "No MCP server is available.".into(),
        (false, true) => servers.join("\n\n"),
        (false, false) => {
            format!("Nothing matches. These are the servers:\n\n{}", servers.join("\n\n"))
        }
    }
}

fn overview(context: &Context, shelf: &Shelf, bytes: usize) -> String {
    let status = shelf.server.status();
    let why = status.error.map(|error| format!(": {error}")).unwrap_or_default();
    let names: Vec<_> = shelf.permitted(context).map(RemoteTool::alias).collect();
    let listing = excerpt(&names.join(", "), bytes);
    format!("{} ({} tools, {}{why})\n{listing}", status.name, names.len(), status.state)
}
