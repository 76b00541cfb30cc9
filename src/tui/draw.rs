//! How the config screen looks.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, List, ListState, Padding, Paragraph};

use super::draft::Tab;
use super::form::{self, Format, Setting};
use super::state::{Dialog, Purpose, Row, State, Test};
use crate::config::Provider;
use crate::terminal::{Field, clean, clip, hang, one_line, pad, theme, truncate, width};

const LABEL_COLUMNS: usize = 14;
const DIALOG_COLUMNS: u16 = 78;
const DIALOG_ROWS: usize = 12;

pub fn screen(state: &State, frame: &mut Frame) {
    let status = match &state.status {
        Some(Ok(text)) => marked(" ✓ ", text, theme::GOOD, frame.area().width.into()),
        Some(Err(text)) => marked(" ✗ ", text, theme::BAD, frame.area().width.into()),
        None => {
            let active = state.draft.active.as_deref().map_or("none".to_owned(), one_line);
            vec![Line::from(vec![Span::styled(" Active model  ", theme::FAINT), Span::raw(active)])]
        }
    };
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(status.len().min(4) as u16),
        Constraint::Length(1),
    ];
    let [top, body, foot, bottom] = Layout::vertical(heights).areas(frame.area());
    let [left, right] =
        Layout::horizontal([Constraint::Length((body.width * 2 / 5).min(44)), Constraint::Fill(1)])
            .areas(body);
    tabs(state, frame, top);
    list(state, frame, left);
    details(state, frame, right);
    frame.render_widget(Paragraph::new(status), foot);
    frame.render_widget(keys(state), bottom);
    if let Some(open) = &state.dialog {
        frame
            .buffer_mut()
            .set_style(body, theme::FAINT.fg(Color::Reset).remove_modifier(Modifier::BOLD));
        dialog(state, open, frame, body);
    }
}

fn tabs(state: &State, frame: &mut Frame, area: Rect) {
    let tab = |tab, name: &str| match tab == state.tab {
        true => Span::styled(format!("[{name}]"), theme::SELECTED),
        false => Span::styled(format!(" {name} "), theme::FAINT),
    };
    let name = Span::styled(" CrabTalk config   ", theme::BRAND);
    frame.render_widget(
        Line::from(vec![
            name,
            tab(Tab::Providers, "Providers"),
            Span::raw(" "),
            tab(Tab::Mcps, "MCPs"),
        ]),
        area,
    );
    if state.is_changed() {
        frame.render_widget(
            Line::from(Span::styled("● unsaved ", theme::WARNING)).right_aligned(),
            area,
        );
    }
}

fn panel(title: &str, focused: bool) -> Block<'static> {
    let block = Block::bordered().border_type(BorderType::Rounded).padding(Padding::horizontal(1));
    let plain = theme::STRONG.remove_modifier(Modifier::DIM);
    let title = if title.is_empty() { String::new() } else { format!(" {} ", one_line(title)) };
    block
        .border_style(if focused { theme::ACCENT } else { theme::FAINT })
        .title(Span::styled(title, plain))
}

fn pointer(on: bool) -> Span<'static> {
    Span::styled(if on { "› " } else { "  " }, theme::SELECTED)
}

fn marked(marker: &'static str, text: &str, style: Style, columns: usize) -> Vec<Line<'static>> {
    hang(Span::styled(marker, style), &one_line(text), style, columns)
}

fn list(state: &State, frame: &mut Frame, area: Rect) {
    let focused = state.setting.is_none() && state.dialog.is_none();
    let block = panel(
        if state.tab == Tab::Providers { "Providers and models" } else { "Servers" },
        focused,
    );
    let columns = usize::from(block.inner(area).width);
    let (mut lines, mut selected, mut in_pulled) = (Vec::new(), None, false);
    for (index, row) in state.rows().iter().enumerate() {
        if matches!(row, Row::Pulled(_)) && !std::mem::replace(&mut in_pulled, true) {
            lines.push(Line::styled("  on this machine", theme::FAINT));
        }
        let (text, style, badge) = match row {
            Row::Entry(name) => {
                let badge =
                    match state.problems(state.tab, name).iter().map(|problem| problem.fatal).max()
                    {
                        Some(true) => Span::styled(" ✗", theme::BAD),
                        Some(false) => Span::styled(" !", theme::WARNING),
                        None => Span::default(),
                    };
                (one_line(name), theme::STRONG, badge)
            }
            Row::Model { model, .. } | Row::Pulled(model) => {
                let badge =
                    if state.draft.active.as_ref() == Some(model) { " ● active" } else { "" };
                (format!("  {}", one_line(model)), theme::PLAIN, Span::styled(badge, theme::GOOD))
            }
        };
        let current = index == state.row;
        selected = selected.or(current.then_some(lines.len()));
        let text = truncate(&text, columns.saturating_sub(2 + badge.width()));
        let text = Span::styled(text, if current { theme::SELECTED } else { style });
        lines.push(Line::from(vec![pointer(current && state.setting.is_none()), text, badge]));
    }
    let list = List::new(lines).block(block).scroll_padding(1);
    frame.render_stateful_widget(list, area, &mut ListState::default().with_selected(selected));
}

fn details(state: &State, frame: &mut Frame, area: Rect) {
    let block =
        panel(&state.name().unwrap_or_default(), state.setting.is_some() && state.dialog.is_none());
    let inner = block.inner(area);
    let columns = usize::from(inner.width);
    let lines = match (state.name(), state.selected()) {
        (Some(name), _) => {
            [fields(state, &name, columns), vec![Line::default()], remarks(state, &name, columns)]
                .concat()
        }
        (None, Some(_)) => marked(
            "",
            "A local model: it runs on this machine and needs no key. Press a to make it the active one.",
            theme::FAINT,
            columns,
        ),
        (None, None) => marked(
            "",
            &format!("No {} yet. Press n to add one.", state.tab.noun()),
            theme::FAINT,
            columns,
        ),
    };
    let scroll = (state.setting.unwrap_or(0) as u16 + 1).saturating_sub(inner.height);
    frame.render_widget(Paragraph::new(lines).block(block).scroll((scroll, 0)), area);
}

fn fields(state: &State, name: &str, columns: usize) -> Vec<Line<'static>> {
    let Some(table) = state.table() else { return Vec::new() };
    let settings = state.settings();
    let labels = settings
        .iter()
        .map(|setting| width(&setting.label) + 2)
        .max()
        .unwrap_or(0)
        .clamp(LABEL_COLUMNS, (columns / 2).max(LABEL_COLUMNS));
    let implied = state
        .draft
        .provider(name, &state.env)
        .ok()
        .map(|provider| Provider {
            kind: Some(provider.kind()),
            base_url: provider.url(),
            ..provider.masked()
        })
        .and_then(|provider| serde_json::to_value(provider).ok());
    let line = |(index, setting): (usize, &Setting)| {
        let current = state.setting == Some(index);
        let label = clean(&setting.label);
        let label = Span::styled(
            pad(&label, labels - 1) + " ",
            if current { theme::SELECTED } else { theme::PLAIN },
        );
        let default = implied
            .as_ref()
            .filter(|_| state.tab == Tab::Providers)
            .map(|implied| setting.text(implied));
        let value = match (setting.shown(table), default.filter(|default| !default.is_empty())) {
            (text, _) if !text.is_empty() => Span::raw(one_line(&text)),
            (_, Some(default)) => {
                Span::styled(format!("{} (default)", one_line(&default)), theme::FAINT)
            }
            _ if setting.format == Format::NewVariable => {
                Span::styled("add a variable…", theme::FAINT)
            }
            _ => Span::styled("not set", theme::FAINT),
        };
        clip(&Line::from(vec![pointer(current), label, value]), columns)
    };
    settings.iter().enumerate().map(line).collect()
}

fn remarks(state: &State, name: &str, columns: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for problem in state.problems(state.tab, name) {
        let (marker, style) =
            if problem.fatal { ("✗ ", theme::BAD) } else { ("! ", theme::WARNING) };
        lines.extend(marked(marker, &problem.text, style, columns));
    }
    lines.extend(match state.tests.get(name).filter(|_| state.tab == Tab::Providers) {
        Some(Test::Running) => marked("… ", "Testing the connection", theme::ACCENT, columns),
        Some(Test::Failed(error)) => marked("✗ ", error, theme::BAD, columns),
        Some(Test::Passed(models)) => {
            let mut lines = marked(
                "✓ ",
                &format!("Connected. Models on offer: {} (m adds one)", models.len()),
                theme::GOOD,
                columns,
            );
            let names =
                models.iter().take(8).map(String::as_str).chain((models.len() > 8).then_some("…"));
            lines.extend(marked(
                "  ",
                &names.collect::<Vec<_>>().join(", "),
                theme::FAINT,
                columns,
            ));
            lines
        }
        None => Vec::new(),
    });
    if let Some(setting) = state.current_setting() {
        lines.extend((!lines.is_empty()).then(Line::default));
        lines.extend(marked("  ", setting.help, theme::FAINT, columns));
    }
    lines
}

fn keys(state: &State) -> Line<'static> {
    let keys = match (&state.dialog, state.tab, state.setting) {
        (Some(Dialog::Unsaved), ..) => "",
        (Some(Dialog::Choose { .. }), ..) => "↑↓ move,↵ choose,esc back",
        (Some(Dialog::Input { .. }), ..) => "↵ confirm,^U empty it,esc back",
        (None, Tab::Providers, Some(_)) => "↵ edit,d clear,m model,t test,esc back,^S save,q quit",
        (None, Tab::Mcps, Some(_)) => "↵ edit,d clear,esc back,^S save,q quit",
        (None, Tab::Providers, None) => {
            "tab MCPs,↵ edit,n new,m model,a active,t test,d delete,^S save,q quit"
        }
        (None, Tab::Mcps, None) => "tab providers,↵ edit,n new,d delete,^S save,q quit",
    };
    legend(keys)
}

/// `key meaning,key meaning` with the keys picked out.
fn legend(keys: &'static str) -> Line<'static> {
    let pairs = keys.split(',').filter_map(|pair| pair.split_once(' '));
    pairs
        .flat_map(|(key, meaning)| {
            [
                Span::styled(format!(" {key} "), theme::ACCENT),
                Span::styled(format!("{meaning} "), theme::FAINT),
            ]
        })
        .collect()
}

fn dialog(state: &State, dialog: &Dialog, frame: &mut Frame, area: Rect) {
    let area = area.centered_horizontally(Constraint::Length(DIALOG_COLUMNS));
    let columns = usize::from(area.width.saturating_sub(4));
    let rows = usize::from(area.height).saturating_sub(4).clamp(1, DIALOG_ROWS);
    let (title, lines) = match dialog {
        Dialog::Unsaved => (
            "Unsaved changes".to_owned(),
            vec![legend("s save and quit,q quit without saving,esc keep editing")],
        ),
        Dialog::Choose { purpose, menu, .. } => (title(state, purpose), menu.lines(columns, rows)),
        Dialog::Input { purpose, field, error, suggestion } => {
            let mut lines =
                input(state, purpose, field, *suggestion, columns, rows.saturating_sub(2));
            lines.extend(error.iter().flat_map(|error| marked("✗ ", error, theme::BAD, columns)));
            (title(state, purpose), lines)
        }
    };
    let area = area.centered_vertically(Constraint::Length(lines.len() as u16 + 2));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines).block(panel(&title, true)), area);
}

fn title(state: &State, purpose: &Purpose) -> String {
    match purpose {
        Purpose::Preset => "New provider".to_owned(),
        Purpose::Name(_) => format!("Name of the new {}", state.tab.noun()),
        Purpose::Setting(setting) => setting.label.clone(),
        Purpose::Model(None) => "Add a model".to_owned(),
        Purpose::Model(Some(_)) => "Model".to_owned(),
        Purpose::Active => "Active model".to_owned(),
    }
}

fn input(
    state: &State,
    purpose: &Purpose,
    field: &Field,
    chosen: Option<usize>,
    columns: usize,
    rows: usize,
) -> Vec<Line<'static>> {
    let masked = matches!(purpose, Purpose::Setting(setting) if setting.is_secret() && !form::is_reference(&field.text()));
    let typed = field.clone().masked(masked).spans(columns.saturating_sub(2));
    let mut lines = vec![Line::from([vec![pointer(chosen.is_none())], typed].concat())];
    let offered = state.suggestions(&field.text());
    let help = match purpose {
        Purpose::Setting(setting) => setting.help,
        Purpose::Model(_) if offered.is_empty() => {
            "As the provider names it. After a test (t) you can pick one."
        }
        Purpose::Model(_) => {
            let first = (chosen.unwrap_or(0) + 1).saturating_sub(rows);
            lines.extend(offered.iter().enumerate().skip(first).take(rows).map(
                |(index, model)| {
                    let current = chosen == Some(index);
                    Line::from(vec![
                        pointer(current),
                        Span::styled(
                            one_line(model),
                            if current { theme::SELECTED } else { theme::PLAIN },
                        ),
                    ])
                },
            ));
            "Type to narrow the list, ↓ to pick from it."
        }
        _ => "Letters, digits, - and _.",
    };
    lines.extend(marked("  ", help, theme::FAINT, columns));
    lines
}
