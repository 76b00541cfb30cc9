//! `crabtalk init`: writes a starter config for the gateway.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::config::Secret;
use crate::paths::write_atomic;

pub(super) const STARTER_FILE: &str = "crabllm.toml";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk init --out gateway.toml")]
pub struct Args {
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = STARTER_FILE)]
    out: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub(super) async fn run(_context: &super::Context, Args { out, force }: Args) -> Result<ExitCode> {
    let name = out.display().to_string();
    ensure!(force || !out.exists(), "{name} already exists: pass --force to replace it");
    let starter = include_str!("../../assets/starter.toml");
    write_atomic(&out, starter.replace("ADMIN_TOKEN", Secret::generate()?.expose()))?;
    println!("Wrote {name}. Put your providers in it, then run:\n");
    println!("  crabtalk serve --config {}", shlex::try_quote(&name)?);
    Ok(ExitCode::SUCCESS)
}
