//! `crabtalk model`: pulls, lists, removes and searches for local models, and refreshes the catalogue.

mod listing;
mod refresh;

use std::process::ExitCode;

use anyhow::Result;
use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::{Context, table};
use crate::http::Client;
use crate::llm::local::{self, Progress, Pulled, Sources, Stage};

const NAMES: &str = "\
Examples:
  crabtalk model pull Qwen/Qwen3-4B-GGUF:Q4_K_M             A GGUF from Hugging Face
  crabtalk model pull HuggingFaceTB/SmolLM2-360M-Instruct   Safetensors, converted to Q8_0
  crabtalk model pull llama3.2:3b                           From Ollama's registry

Set HF_TOKEN for a gated repository, and HF_ENDPOINT for a mirror.";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk model pull Qwen/Qwen3-4B-GGUF:Q4_K_M
  crabtalk model pull llama3.2:3b
  crabtalk model search gemma
  crabtalk model refresh")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Download a model, or resume its download
    #[command(after_help = NAMES)]
    Pull {
        /// OWNER/REPOSITORY[:QUANT] on Hugging Face, or NAME[:TAG] in Ollama's registry
        name: String,
    },
    /// List the models on this machine
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the models that are loaded, and the device that each runs on
    Ps {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete models, or their unfinished downloads
    #[command(visible_alias = "remove")]
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Search Hugging Face for GGUF models
    Search {
        #[arg(required = true, value_name = "WORD")]
        words: Vec<String>,
        /// The most results to show
        #[arg(long, default_value_t = 20)]
        limit: usize,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Download newer prices, context windows and retirement dates of hosted models
    Refresh(refresh::Args),
    /// Load and run a file, and print what it needs
    #[cfg(feature = "local")]
    #[command(hide = true)]
    Probe { file: std::path::PathBuf, projector: Option<std::path::PathBuf> },
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Pull { name } => {
            let pulled = pull_with_progress(context, &name).await?;
            let Pulled { name, size, .. } = &pulled;
            let next = match pulled.details().map(|details| details.abilities) {
                Ok(it) if it.embedding => {
                    format!("Recall memories with it: crabtalk memory model {name}")
                }
                Ok(it) if it.rerank => "The gateway serves it at /v1/rerank".to_owned(),
                _ => format!("Chat with it: crabtalk --model {name}"),
            };
            println!("{name} is ready ({}). {next}", DecimalBytes(*size));
        }
        Command::Refresh(args) => refresh::run(context, args).await?,
        Command::List { json } => listing::on_disk(&context.home, json)?,
        Command::Ps { json } => listing::in_memory(&context.home, json)?,
        Command::Rm { names } => {
            for name in names {
                let Pulled { name, size, .. } = local::remove(&context.home, &name)?;
                println!("Removed {name} ({})", DecimalBytes(size));
            }
        }
        Command::Search { words, limit, json } => {
            let query = words.join(" ");
            match local::search(&sources(context), &query, limit).await? {
                found if json => table::print_json(&found)?,
                found if found.is_empty() => println!("No GGUF model matches {query:?}."),
                found => {
                    let row = |m: local::Found| {
                        vec![m.name, m.downloads.to_string(), m.likes.to_string()]
                    };
                    table::print(&["NAME", "DOWNLOADS", "LIKES"], found.into_iter().map(row))?;
                }
            }
        }
        #[cfg(feature = "local")]
        Command::Probe { file, projector } => local::probe(file, projector)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn sources(context: &Context) -> Sources {
    Sources::new(Client::new(), &context.env)
}

/// Pulls a model unless it is there already, showing progress on stderr.
pub(super) async fn pull_with_progress(context: &Context, name: &str) -> Result<Pulled> {
    let template =
        "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    let (shown, title, current) = (bar.clone(), crate::terminal::clean(name), Mutex::new(None));
    let show = move |Progress { stage, done, total }| {
        let is_new = current.lock().replace(stage) != Some(stage);
        if is_new {
            shown.suspend(|| match stage {
                Stage::Downloading => eprintln!("Downloading {title} ({})", DecimalBytes(total)),
                Stage::Converting => eprintln!("Converting it to Q8_0"),
            });
            shown.set_length(total);
        }
        shown.set_position(done);
        if is_new {
            shown.reset_eta();
        }
    };
    let pulled = local::pull(&context.home, &sources(context), name, show).await;
    bar.finish_and_clear();
    pulled
}
