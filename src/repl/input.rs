//! Where the REPL's messages come from: the line editor, or the lines of a pipe.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use rustyline::ExternalPrinter;

use super::editor::{Editor, Entry, Suggestion};
use super::outbox::{self, Outbox};
use super::signals::Signals;
use super::{Chat, look};
use crate::protocol::link::Link;
use crate::terminal::Output;

pub struct Input {
    /// Absent for a pipe, and while its thread waits for a line.
    editor: Option<Editor>,
    printer: Option<Box<dyn ExternalPrinter + Send>>,
    outbox: Outbox,
}

impl Input {
    pub fn new(link: &Link, chat: &Chat) -> Result<Self> {
        let typed = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut editor = typed.then(|| Editor::new(link.home, chat.cwd.clone())).transpose()?;
        Ok(Self {
            printer: editor.as_mut().and_then(Editor::printer),
            editor,
            outbox: Outbox::new(&chat.sender),
        })
    }

    pub fn is_typed(&self) -> bool {
        self.editor.is_some()
    }

    pub fn remember(&mut self, text: &str) {
        self.editor.iter_mut().for_each(|editor| editor.remember(text));
    }

    /// Waits for the next message. Results of scheduled jobs appear above the prompt meanwhile.
    pub async fn read(
        &mut self,
        link: &Link<'_>,
        draft: String,
        suggestions: Vec<Suggestion>,
    ) -> Result<Entry> {
        let Some(mut editor) = self.editor.take() else { return read_piped().await };
        editor.suggest(suggestions);
        let mut reading = tokio::task::spawn_blocking(move || (editor.read(&draft), editor));
        loop {
            tokio::select! {
                done = &mut reading => {
                    let (entry, editor) = done?;
                    self.editor = Some(editor);
                    return entry;
                }
                items = self.outbox.next(link) => {
                    let lines = items.iter().flat_map(|item| outbox::lines(item, Output::Stdout.columns()));
                    let text = lines.map(|line| Output::Stdout.paint(&line) + "\n").collect::<String>();
                    match &mut self.printer {
                        Some(printer) => printer.print(text)?,
                        None => Output::Stdout.write(&text)?,
                    }
                    // If this fails they stay in the outbox, and are shown again rather than lost.
                    _ = outbox::acknowledge(link, &items).await;
                }
            }
        }
    }
}

async fn read_piped() -> Result<Entry> {
    if io::stdin().is_terminal() {
        Output::Stderr.write(look::PROMPT)?;
    }
    let mut signals = Signals::all()?;
    tokio::select! {
        entry = tokio::task::spawn_blocking(read_continued_line) => entry?,
        () = signals.next() => Ok(Entry::Interrupt),
    }
}

fn read_continued_line() -> Result<Entry> {
    let mut text = String::new();
    for line in io::stdin().lines() {
        let line = line.context("cannot read standard input")?;
        let line = line.trim_start_matches('\u{feff}');
        match line.strip_suffix('\\') {
            Some(start) => text.extend([start, "\n"]),
            None => return Ok(Entry::Text(text + line)),
        }
    }
    Ok(if text.is_empty() { Entry::End } else { Entry::Text(text) })
}
