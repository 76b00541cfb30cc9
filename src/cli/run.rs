//! `crabtalk run`: one turn, for scripts and pipes.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::{Context, chat};
use crate::chat::Microdollars;
use crate::event::ACCEPTANCE;
use crate::repl::{self, Once};

const EXAMPLES: &str = "\
Examples:
  crabtalk run 'What is in @Cargo.toml?'
  git diff | crabtalk run 'Write a commit message' > message.txt
  crabtalk run --continue 'Make it shorter'
  crabtalk run --budget 0.50 'Fix the failing test'
  crabtalk run --plan 'Split the parser' && crabtalk run --accept
  crabtalk run --json 'Count the tests' | jq -r .content

The answer goes to stdout and progress to stderr. The exit code is 1 if the turn fails
or reaches its budget, and 130 if it is cancelled.";

/// Leaves room for the prompt and attachments in one protocol frame.
const PIPED_LIMIT: u64 = 12 << 20;
/// How long standard input may stay open before we say that we are waiting for it.
const QUIET_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to ask; piped input is appended, and @path attaches a file
    #[arg(value_name = "PROMPT")]
    words: Vec<String>,
    #[command(flatten)]
    partner: chat::Partner,
    /// Go on with this project's latest conversation instead of starting a new one
    #[arg(short = 'c', long = "continue")]
    resume: bool,
    /// The most that the turn may spend, with its delegates and compactions
    #[arg(long, value_name = "USD", value_parser = repl::parse_budget)]
    budget: Option<Microdollars>,
    /// Ask for a plan, and change nothing until it is accepted
    #[arg(long)]
    plan: bool,
    /// Accept the plan in this project's latest conversation, and have it carried out
    #[arg(long, conflicts_with = "plan")]
    accept: bool,
    /// Print one JSON object with the answer, tool calls, usage and cost
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let prompt = match &args.words[..] {
        [] if args.accept => ACCEPTANCE.to_owned(),
        [word] if word == "-" => String::new(),
        words => words.join(" "),
    };
    let piped = if io::stdin().is_terminal() { Vec::new() } else { read_piped().await? };
    ensure!(
        !prompt.trim().is_empty() || !piped.trim_ascii().is_empty(),
        "nothing to send: give a prompt, as in `crabtalk run \"Hello\"`, or pipe one in"
    );
    let (link, mut chat) = chat::prepare(context, args.partner).await?;
    (chat.budget, chat.plan) = (args.budget, (args.plan || args.accept).then_some(args.plan));
    let resume = args.resume || args.accept;
    repl::once(&link, &chat, Once { prompt, piped, resume, json: args.json }).await
}

async fn read_piped() -> Result<Vec<u8>> {
    let mut reading = tokio::task::spawn_blocking(|| {
        let mut bytes = Vec::new();
        io::stdin().take(PIPED_LIMIT + 1).read_to_end(&mut bytes).map(|_| bytes)
    });
    let read = match tokio::time::timeout(QUIET_WAIT, &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            eprintln!("Waiting for standard input to end; add `< /dev/null` if there is none.");
            reading.await
        }
    };
    let bytes = read?.context("cannot read standard input")?;
    ensure!(
        bytes.len() as u64 <= PIPED_LIMIT,
        "piped input is over the limit of {} MiB",
        PIPED_LIMIT >> 20
    );
    Ok(bytes)
}
