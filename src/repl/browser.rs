//! The `/resume` browser: conversations grouped by agent and sender, with search and a preview.

use anyhow::Result;
use crossterm::event::{Event, KeyCode};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, List, ListState, Paragraph};

use super::usage::counted;
use super::{look, recap};
use crate::event::SessionId;
use crate::protocol::link::Link;
use crate::protocol::wire::{ConversationInfo, HistoryEntry};
use crate::terminal::{self, Field, FullScreen, one_line, pad, theme, width};

const PREVIEW_ENTRIES: u32 = 12;
const PAGE: usize = 10;

struct Browser {
    /// Group by group, the groups and their members newest first.
    conversations: Vec<ConversationInfo>,
    search: Field,
    /// A position among the matches.
    cursor: usize,
    list: ListState,
    preview: Vec<HistoryEntry>,
}

/// Lets the user choose among `conversations`, which come newest first.
pub async fn choose(
    link: &Link<'_>,
    conversations: Vec<ConversationInfo>,
) -> Result<Option<ConversationInfo>> {
    let mut browser = Browser::new(conversations);
    let mut screen = FullScreen::enter()?;
    let mut previewed = None;
    loop {
        let selected = browser.selected().map(|conversation| SessionId(conversation.session));
        if std::mem::replace(&mut previewed, selected) != selected {
            browser.preview = match selected {
                Some(session) => link.history(session, PREVIEW_ENTRIES).await.unwrap_or_default(),
                None => Vec::new(),
            };
        }
        screen.draw(|frame| browser.draw(frame))?;
        let input = terminal::read_input()?;
        match input.as_key_press_event() {
            Some(key) if key.code == KeyCode::Esc || terminal::is_interrupt(&key) => {
                return Ok(None);
            }
            Some(key) if key.code == KeyCode::Enter && selected.is_some() => {
                return Ok(browser.selected().cloned());
            }
            _ => browser.handle(&input),
        }
    }
}

pub fn title(conversation: &ConversationInfo) -> String {
    Some(one_line(&conversation.title))
        .filter(|title| !title.is_empty())
        .unwrap_or_else(|| "Untitled".to_owned())
}

fn group(conversation: &ConversationInfo) -> String {
    one_line(&format!("{} · {}", conversation.agent, conversation.sender))
}

impl Browser {
    fn new(mut conversations: Vec<ConversationInfo>) -> Self {
        let groups: Vec<_> = conversations.iter().map(group).collect();
        conversations.sort_by_cached_key(|conversation| {
            let own = group(conversation);
            groups.iter().position(|first| *first == own)
        });
        Self {
            conversations,
            search: Field::default(),
            cursor: 0,
            list: ListState::default(),
            preview: Vec::new(),
        }
    }

    fn matches(&self) -> Vec<&ConversationInfo> {
        let search = self.search.text().to_lowercase();
        let matches = |conversation: &&ConversationInfo| {
            let text =
                format!("{} {} {}", title(conversation), group(conversation), conversation.date)
                    .to_lowercase();
            search.split_whitespace().all(|word| text.contains(word))
        };
        self.conversations.iter().filter(matches).collect()
    }

    fn selected(&self) -> Option<&ConversationInfo> {
        self.matches().get(self.cursor).copied()
    }

    fn handle(&mut self, input: &Event) {
        let before = self.search.text();
        let cursor = match input.as_key_press_event().map(|key| key.code) {
            Some(KeyCode::Up) => self.cursor.saturating_sub(1),
            Some(KeyCode::Down) => self.cursor + 1,
            Some(KeyCode::PageUp) => self.cursor.saturating_sub(PAGE),
            Some(KeyCode::PageDown) => self.cursor + PAGE,
            _ => {
                self.search.handle(input);
                if self.search.text() == before { self.cursor } else { 0 }
            }
        };
        self.cursor = cursor.min(self.matches().len().saturating_sub(1));
    }

    fn draw(&mut self, frame: &mut Frame) {
        let rows = [
            Constraint::Length(3),
            Constraint::Fill(1),
            Constraint::Percentage(42),
            Constraint::Length(1),
        ];
        let [top, list, preview, keys] =
            Layout::vertical(rows).horizontal_margin(1).areas(frame.area());
        let columns = usize::from(top.width);
        let count = format!("  {} of {}", self.matches().len(), self.conversations.len());
        let heading = vec![
            Span::styled("Resume a conversation", theme::STRONG),
            Span::styled(count, theme::FAINT),
        ];
        let search = [
            vec![Span::styled("Search ", theme::FAINT)],
            self.search.spans(columns.saturating_sub(7)),
        ]
        .concat();
        frame.render_widget(Paragraph::new(vec![Line::from(heading), Line::from(search)]), top);

        let (lines, selected) = self.rows(columns);
        self.list.select(selected);
        frame.render_stateful_widget(List::new(lines).scroll_padding(2), list, &mut self.list);

        let exchange = recap::lines(&self.preview, 1, columns);
        let exchange = look::shorten(exchange, usize::from(preview.height).saturating_sub(1));
        let rule =
            Block::new().borders(Borders::TOP).border_style(theme::FAINT).title("─ Last exchange ");
        frame.render_widget(Paragraph::new(exchange).block(rule), preview);
        frame.render_widget(
            Line::styled("↑↓ move · type to search · enter open · esc back", theme::FAINT),
            keys,
        );
    }

    /// The list's lines, and which of them has the cursor.
    fn rows(&self, columns: usize) -> (Vec<Line<'static>>, Option<usize>) {
        let (mut lines, mut selected, mut last_group) = (Vec::new(), None, None);
        for (index, conversation) in self.matches().into_iter().enumerate() {
            let group = group(conversation);
            if last_group.as_ref() != Some(&group) {
                lines.extend(last_group.is_some().then(Line::default));
                lines.push(Line::styled(group.clone(), theme::BRAND));
                last_group = Some(group);
            }
            let (pointer, style) =
                if index == self.cursor { ("› ", theme::SELECTED) } else { ("  ", theme::PLAIN) };
            selected = selected.or((index == self.cursor).then_some(lines.len()));
            let facts = format!(
                " {:>13}  {:>10}",
                counted(conversation.message_count, "message"),
                one_line(&conversation.date)
            );
            let title = pad(&title(conversation), columns.saturating_sub(width(&facts) + 2));
            lines.push(Line::from(vec![
                Span::styled(format!("{pointer}{title}"), style),
                Span::styled(facts, theme::FAINT),
            ]));
        }
        if lines.is_empty() {
            lines.push(Line::styled("No conversation matches", theme::FAINT));
        }
        (lines, selected)
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn browser() -> Browser {
        let rows = [
            ("crab", "me", "Fix the parser"),
            ("writer", "me", "Tea essay"),
            ("crab", "me", ""),
            ("crab", "tg:7", "Tea times"),
        ];
        let conversation = |(agent, sender, title): (&str, &str, &str)| ConversationInfo {
            agent: agent.into(),
            sender: sender.into(),
            title: title.into(),
            message_count: 4,
            date: "Today".into(),
            ..Default::default()
        };
        Browser::new(rows.map(conversation).into())
    }

    #[test]
    fn conversations_are_grouped_above_a_preview() {
        let mut browser = browser();
        let entry = |role: &str, content: &str| HistoryEntry {
            role: role.into(),
            content: content.into(),
            ..Default::default()
        };
        browser.preview = vec![
            entry("user", "Why does it fail?"),
            entry("assistant", "A **missing** comma.\x1b[2J"),
        ];
        let mut terminal = Terminal::new(TestBackend::new(60, 24)).unwrap();
        terminal.draw(|frame| browser.draw(frame)).unwrap();
        insta::assert_snapshot!(terminal.backend());
    }

    #[test]
    fn every_word_of_a_search_must_match() {
        let mut browser = browser();
        browser.handle(&Event::Paste("TEA crab".into()));
        assert_eq!(browser.matches().into_iter().map(title).collect::<Vec<_>>(), ["Tea times"]);
    }
}
