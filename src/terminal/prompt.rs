//! Questions asked on stderr. Each blocks until it is answered, and gives `None` for Esc or Ctrl+C.

use std::io;

use crossterm::event::{Event, KeyCode};
use ratatui::text::{Line, Span};

use super::{Choice, Field, Live, Menu, Output, RawMode, hang, is_interrupt, read_input, theme};

const MENU_ROWS: usize = 12;

/// The position of the chosen line. The cursor starts on `first`.
pub fn choose(question: &str, choices: Vec<Choice>, first: usize) -> io::Result<Option<usize>> {
    let render = |menu: &Menu, columns, rows: usize| {
        let mut lines = menu.lines(columns, rows.min(MENU_ROWS));
        lines.push(Line::styled(format!("  {} · esc back", menu.keys()), theme::FAINT));
        lines
    };
    ask(question, Menu::new(choices).at(first), render, |menu, event| {
        menu.press(&event.as_key_press_event()?)?.first().copied()
    })
}

/// The text typed into `field`, trimmed.
pub fn input(question: &str, field: Field) -> io::Result<Option<String>> {
    let render = |field: &Field, columns: usize, _| {
        vec![Line::from(
            [vec![Span::styled("› ", theme::SELECTED)], field.spans(columns.saturating_sub(2))]
                .concat(),
        )]
    };
    ask(question, field, render, |field, event| {
        field.handle(event);
        (event.as_key_press_event()?.code == KeyCode::Enter).then(|| field.text().trim().to_owned())
    })
}

fn ask<W, T>(
    question: &str,
    mut widget: W,
    render: impl Fn(&W, usize, usize) -> Vec<Line<'static>>,
    handle: impl Fn(&mut W, &Event) -> Option<T>,
) -> io::Result<Option<T>> {
    let _raw = RawMode::enter(Output::Stderr)?;
    let mut live = Live::new(Output::Stderr);
    loop {
        let (columns, rows) = live.size();
        let mut lines = hang(Span::styled("? ", theme::SELECTED), question, theme::STRONG, columns);
        lines.extend(render(&widget, columns, rows.saturating_sub(lines.len() + 2)));
        live.draw(&[], &lines)?;
        let event = read_input()?;
        if event
            .as_key_press_event()
            .is_some_and(|key| key.code == KeyCode::Esc || is_interrupt(&key))
        {
            return Ok(None);
        }
        if let Some(answer) = handle(&mut widget, &event) {
            return Ok(Some(answer));
        }
    }
}
