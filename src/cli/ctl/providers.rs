//! `crabtalk ctl providers`.

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::entries::{Column, Ctl, body};

const COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("KIND", "/kind"),
    ("URL", "/base_url"),
    ("KEY", "/api_key"),
    ("WEIGHT", "/weight"),
    ("RETRIES", "/max_retries"),
    ("TIMEOUT", "/timeout"),
    ("SOURCE", "/source"),
    ("MODELS", "/models"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List all providers
    List,
    /// Add a provider, which serves at once
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show one provider
    Get { name: String },
    /// Change the given settings of a provider
    Update {
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Settings to restore to their defaults, such as base-url,timeout
        #[arg(long, value_delimiter = ',', value_name = "FLAG")]
        unset: Vec<String>,
    },
    /// Remove a provider
    Delete { name: String },
}

#[derive(clap::Args, Serialize)]
pub struct Settings {
    /// openai (or custom), anthropic, google, azure, bedrock, vertex, ollama or llama_cpp
    #[arg(long)]
    kind: Option<String>,
    /// The provider's key
    #[arg(long)]
    api_key: Option<String>,
    /// Where it is served [default: by its name or kind]
    #[arg(long)]
    base_url: Option<String>,
    /// What it serves [default: whatever it lists]
    #[arg(long, value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// Its own name for a model that clients know by another; may be repeated
    #[arg(long, visible_alias = "upstream-name", value_name = "PUBLIC=THEIRS", value_parser = pair)]
    #[serde(serialize_with = "table", skip_serializing_if = "Vec::is_empty")]
    upstream_names: Vec<(String, String)>,
    /// A header to send with every request; may be repeated
    #[arg(long, visible_alias = "header", value_name = "NAME=VALUE", value_parser = pair)]
    #[serde(serialize_with = "table", skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, String)>,
    /// Its share of a model that others serve too
    #[arg(long)]
    weight: Option<u32>,
    /// Retries after a transient failure
    #[arg(long)]
    max_retries: Option<u32>,
    /// How long to wait for its reply
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// For Azure
    #[arg(long)]
    api_version: Option<String>,
    /// For Bedrock and Vertex
    #[arg(long)]
    region: Option<String>,
    /// For Vertex
    #[arg(long)]
    project: Option<String>,
    /// For Bedrock
    #[arg(long)]
    profile: Option<String>,
    /// For Bedrock
    #[arg(long)]
    access_key: Option<String>,
    /// For Bedrock
    #[arg(long)]
    secret_key: Option<String>,
    /// For Bedrock
    #[arg(long)]
    session_token: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it needs an `=`")?;
    Ok((name.into(), value.into()))
}

/// An empty value removes its name.
fn table<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_map(pairs.iter().map(|(name, value)| (name, (!value.is_empty()).then_some(value))))
}

pub(super) async fn run(ctl: &Ctl, command: Command) -> Result<()> {
    let gateway = &ctl.gateway;
    let reply = match command {
        Command::List => gateway.get(&["v1", "admin", "providers"], &[]).await?,
        Command::Get { name } => gateway.get(&["v1", "admin", "providers", &name], &[]).await?,
        Command::Create { name, settings } => {
            let mut provider = body(serde_json::to_value(settings)?, &[]);
            provider.insert("name".into(), name.into());
            gateway.send("POST", &["v1", "admin", "providers"], Some(provider.into())).await?
        }
        Command::Update { name, settings, unset } => {
            let patch = body(serde_json::to_value(settings)?, &unset);
            gateway.send("PATCH", &["v1", "admin", "providers", &name], Some(patch.into())).await?
        }
        Command::Delete { name } => {
            return ctl
                .delete(
                    &["v1", "admin", "providers", &name],
                    &format!("Removed the provider {name}."),
                )
                .await;
        }
    };
    ctl.show(&reply, COLUMNS)
}
