//! The prompt: line editing, history, completion and continuation lines, on rustyline.

use std::borrow::Cow;
use std::path::PathBuf;

use anyhow::Result;
use ratatui::text::Line;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::history::DefaultHistory;
use rustyline::validate::Validator;
use rustyline::{
    Cmd, CompletionType, ConditionalEventHandler, Event, EventContext, EventHandler,
    ExternalPrinter, KeyCode, KeyEvent, Modifiers, Movement, RepeatCount,
};

use super::attach;
use super::look::PROMPT;
use crate::paths::Home;
use crate::terminal::{Output, theme, truncate, width};

const HISTORY_SIZE: usize = 2000;
const PLACEHOLDER: &str = "Ask anything · / for commands · @ for files";

pub enum Entry {
    Text(String),
    Interrupt,
    End,
}

/// Something that can be typed from the start of a line, such as `/clear` or `/model gpt-5`.
pub struct Suggestion {
    pub text: String,
    pub about: String,
}

pub struct Editor {
    inner: rustyline::Editor<Assist, DefaultHistory>,
    history: PathBuf,
}

impl Editor {
    pub fn new(home: &Home, cwd: PathBuf) -> Result<Self> {
        let config = rustyline::Config::builder()
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true)
            .max_history_size(HISTORY_SIZE)?
            .history_ignore_space(true)
            .tab_stop(4);
        let mut inner = rustyline::Editor::with_config(config.build())?;
        inner.set_helper(Some(Assist { home: home.clone(), cwd, suggestions: Vec::new() }));
        inner.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        for enter in [KeyEvent(KeyCode::Enter, Modifiers::NONE), KeyEvent::ctrl('J')] {
            inner.bind_sequence(enter, EventHandler::Conditional(Box::new(Continue)));
        }
        inner.bind_sequence(KeyEvent::ctrl('C'), EventHandler::Conditional(Box::new(Discard)));
        // The history is a convenience: a missing or unreadable one must not stop the chat.
        _ = inner.load_history(&home.history());
        Ok(Self { inner, history: home.history() })
    }

    pub fn suggest(&mut self, suggestions: Vec<Suggestion>) {
        if let Some(assist) = self.inner.helper_mut() {
            assist.suggestions = suggestions;
        }
    }

    /// Prints above the prompt without disturbing what is being typed.
    pub fn printer(&mut self) -> Option<Box<dyn ExternalPrinter + Send>> {
        Some(Box::new(self.inner.create_external_printer().ok()?))
    }

    /// Blocks until the user is done. The line starts out as `draft`.
    pub fn read(&mut self, draft: &str) -> Result<Entry> {
        let prompt = (PROMPT, Output::Stdout.paint(&Line::styled(PROMPT, theme::SELECTED)));
        loop {
            return match self.inner.readline_with_initial(&prompt, (draft, "")) {
                Ok(text) => Ok(Entry::Text(text)),
                Err(ReadlineError::Interrupted) => Ok(Entry::Interrupt),
                Err(ReadlineError::Eof) => Ok(Entry::End),
                Err(ReadlineError::Signal(_)) => continue,
                Err(ReadlineError::Io(error))
                    if error.kind() == std::io::ErrorKind::InvalidData =>
                {
                    continue;
                }
                Err(error) => Err(error.into()),
            };
        }
    }

    pub fn remember(&mut self, text: &str) {
        if self.inner.add_history_entry(text).is_ok_and(|added| added) {
            _ = self.inner.append_history(&self.history);
        }
    }
}

/// Enter after a `\` starts a new line instead of sending. It goes through the completer, because
/// no other command replaces text and leaves the cursor after it.
struct Continue;

impl ConditionalEventHandler for Continue {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, context: &EventContext) -> Option<Cmd> {
        let continues = context.line().get(..context.pos())?.ends_with('\\');
        continues.then_some(Cmd::Complete)
    }
}

/// Ctrl+C empties a line that has text. Ctrl+Y brings it back.
struct Discard;

impl ConditionalEventHandler for Discard {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, context: &EventContext) -> Option<Cmd> {
        (!context.line().is_empty()).then_some(Cmd::Kill(Movement::WholeBuffer))
    }
}

struct Assist {
    home: Home,
    cwd: PathBuf,
    suggestions: Vec<Suggestion>,
}

impl Assist {
    /// The suggestions that complete the word being typed, and no later one.
    fn matching<'a>(&'a self, typed: &'a str) -> impl Iterator<Item = &'a Suggestion> {
        let completes = move |suggestion: &&Suggestion| {
            suggestion
                .text
                .strip_prefix(typed)
                .is_some_and(|rest| typed.contains(' ') || !rest.contains(' '))
        };
        self.suggestions.iter().filter(move |_| typed.starts_with('/')).filter(completes)
    }
}

impl Completer for Assist {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = line.get(..at).unwrap_or_default();
        let new_line = typed.strip_suffix('\\').map(|start| (start.len(), vec!["\n".to_owned()]));
        let (start, words) = new_line
            .or_else(|| attach::complete(typed, &self.cwd, &self.home))
            .unwrap_or_else(|| {
                (
                    0,
                    self.matching(typed)
                        .map(|suggestion| format!("{} ", suggestion.text))
                        .collect(),
                )
            });
        let pair =
            |replacement: String| Pair { display: replacement.trim_end().to_owned(), replacement };
        Ok((start, words.into_iter().map(pair).collect()))
    }
}

/// Faint text after the cursor. The right arrow accepts its completion.
struct Ghost {
    shown: String,
    completion: Option<String>,
}

impl Hint for Ghost {
    fn display(&self) -> &str {
        &self.shown
    }

    fn completion(&self) -> Option<&str> {
        self.completion.as_deref()
    }
}

impl Hinter for Assist {
    type Hint = Ghost;

    fn hint(&self, line: &str, at: usize, _: &rustyline::Context) -> Option<Ghost> {
        // Without colour a hint cannot be told from typed text.
        if at < line.len() || !Output::Stdout.has_colour() {
            return None;
        }
        let (shown, completion) = match line {
            "" => (PLACEHOLDER.to_owned(), None),
            "/" => ("  tab lists commands and skills".to_owned(), None),
            _ => {
                let suggestion = self.matching(line).next()?;
                let rest = suggestion.text.strip_prefix(line)?;
                (format!("{rest}  {}", suggestion.about), Some(rest.to_owned()))
            }
        };
        let room = Output::Stdout.columns().saturating_sub(width(PROMPT) + width(line) + 1);
        Some(Ghost { shown: truncate(&shown, room), completion })
    }
}

impl Highlighter for Assist {
    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        Output::Stdout.paint(&Line::styled(hint, theme::FAINT)).into()
    }
}

impl Validator for Assist {}

impl rustyline::Helper for Assist {}
