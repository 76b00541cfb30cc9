//! The `search` and `fetch` tools over MCP's streamable HTTP.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use crabtalk::web::Web;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations, object,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Bytes of a page in one answer. With its JSON around it, that fits the daemon's default cap.
const PART: usize = 24_000;

pub async fn serve(listener: TcpListener, web: Web) -> Result<()> {
    let tools = Tools(Arc::new(web));
    // No origin is listed, so no web page can use the service.
    let config = StreamableHttpServerConfig::default().enforce_origin_validation();
    let sessions = Arc::new(LocalSessionManager::default());
    let mcp = StreamableHttpService::new(move || Ok(tools.clone()), sessions, config);
    loop {
        let (stream, _) = listener.accept().await.context("cannot accept a connection")?;
        let mcp = mcp.clone();
        let service = service_fn(move |request| {
            let mcp = mcp.clone();
            async move { Ok::<_, Infallible>(mcp.handle(request).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

#[derive(Clone)]
struct Tools(Arc<Web>);

#[derive(Deserialize)]
struct Search {
    query: String,
    page: Option<u32>,
}

#[derive(Deserialize)]
struct Fetch {
    url: String,
    offset: Option<usize>,
}

impl Tools {
    async fn call(&self, name: &str, arguments: Value) -> Result<CallToolResult> {
        let (text, failed) = match name {
            "search" => {
                let Search { query, page } = serde_json::from_value(arguments)?;
                let search = self.0.search(&query, page.unwrap_or(0)).await?;
                (self.0.render(&search)?, search.has_failed())
            }
            "fetch" => {
                let Fetch { url, offset } = serde_json::from_value(arguments)?;
                let offset = offset.unwrap_or(0);
                let page = self.0.fetch(&url, offset > 0).await?;
                let (content, next) = page.part(offset, PART)?;
                let answer = json!({
                    "url": page.url,
                    "title": page.title,
                    "content": content,
                    "content_length": page.content.len(),
                    "next_offset": next,
                });
                (answer.to_string(), false)
            }
            _ => bail!("there is no tool named {name}; the tools are search and fetch"),
        };
        let content = vec![ContentBlock::text(text)];
        Ok(if failed { CallToolResult::error(content) } else { CallToolResult::success(content) })
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("crabtalk-search", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name: &'static str, description: &'static str, text: &str, number: &str| {
            let properties = json!({text: {"type": "string"}, number: {"type": "integer"}});
            let schema = json!({"type": "object", "properties": properties, "required": [text]});
            Tool::new(name, description, object(schema))
                .with_annotations(ToolAnnotations::new().read_only(true).open_world(true))
        };
        Ok(ListToolsResult::with_all_items(vec![
            tool("search", "Search the web. Pages count from 0.", "query", "page"),
            tool("fetch", "Read a web page as text. Go on from next_offset.", "url", "offset"),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.call(&request.name, request.arguments.unwrap_or_default().into());
        let outcome = context.ct.run_until_cancelled(call).await.context("cancelled").flatten();
        let refusal = |error| CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]);
        Ok(outcome.unwrap_or_else(refusal).into())
    }
}
