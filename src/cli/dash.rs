//! `crabtalk dash`: opens the dashboard, signed in.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::ctl::client::AdminClient;
use super::{Context, browser, serve};
use crate::config::Secret;
use crate::gateway::{locate, owner_key, token};
use crate::paths;

#[derive(clap::Args)]
#[command(after_help = "If no gateway serves this home folder, it runs one until Ctrl+C.")]
pub struct Args {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let config = context.config()?;
    let token = token::ensure(&config, &context.home)?;
    if let Some(url) = locate::running(&context.home).await {
        return present(context, &args, &url, token).await.map(|()| ExitCode::SUCCESS);
    }
    let presenting = async {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            if let Some(url) = locate::running(&context.home).await {
                return present(context, &args, &url, token).await;
            }
        }
    };
    let mut serving = std::pin::pin!(serve::serve(context, config, None, 0));
    tokio::select! {
        ended = &mut serving => return ended,
        presented = presenting => presented?,
    }
    eprintln!("No gateway was running, so this command serves it. Ctrl+C stops it.");
    serving.await
}

async fn present(context: &Context, args: &Args, url: &str, token: Secret) -> Result<()> {
    let gateway = AdminClient::new(url, token)?;
    let link = async || {
        let deposit = json!({ "owner_key": owner_key::read(&context.home) });
        let reply = gateway.send("POST", &["dash", "api", "tickets"], Some(deposit)).await?;
        anyhow::Ok(format!(
            "{url}/dash#ticket={}",
            reply["ticket"].as_str().context("the gateway gave no ticket")?
        ))
    };
    println!("{}", link().await?);
    let opening = match !args.no_open && open(context, &link().await?)? {
        true => "If no page opens, open",
        false => "Open",
    };
    eprintln!("{opening} that link in a browser. It signs in once, within ten minutes.");
    Ok(())
}

/// Through a private file, because every user of the machine can read a command line.
fn open(context: &Context, link: &str) -> Result<bool> {
    let file = context.home.run().join("dash.html");
    let page = format!(r#"<!doctype html><meta http-equiv="refresh" content="0; url={link}">"#);
    paths::write_atomic(&file, page).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(browser::open_file(&context.env, &file))
}
