//! The config screen without a terminal: keys in, drafts and pictures out.

use crossterm::event::{Event, KeyCode};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::*;

const CONFIG: &str = r#"[provider.work]
base_url = "https://llm.example.com/v1"
api_key = "sk-0123456789abcdefghijklmn"
models = ["large", "small"]

[provider.home]
base_url = "http://localhost:8080/v1"
models = ["乌龙"]

[system.crab]
model = "large"

[mcps.files]
command = "npx"
args = ["-y", "my files"]
env = { TOKEN = "hunter2", REGION = "${REGION}" }
"#;

fn after(keys: &str) -> State {
    let dir = tempfile::tempdir().unwrap();
    let home = Home::new(dir.path(), dir.path());
    std::fs::write(home.config(), CONFIG).unwrap();
    let mut state =
        State::new(Draft::read(&home).unwrap(), vec!["tiny/model".into()], Env::default());
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\t' => KeyCode::Tab,
            '↓' => KeyCode::Down,
            '⇤' => KeyCode::Home,
            other => KeyCode::Char(other),
        };
        state.handle(&Event::Key(code.into()));
    }
    state
}

fn picture(state: &State, columns: u16, rows: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
    terminal.draw(|frame| draw::screen(state, frame)).unwrap();
    terminal.backend().to_string()
}

#[test]
fn the_providers_tab_masks_keys_and_marks_the_active_model() {
    insta::assert_snapshot!(picture(&after("\n"), 80, 14));
}

#[test]
fn the_mcps_tab_masks_variables_and_warns_of_an_unset_one() {
    insta::assert_snapshot!(picture(&after("\t"), 80, 17));
}

#[test]
fn a_bad_value_is_refused_where_it_is_typed() {
    let state = after("\n↓\n⇤x\n");
    assert!(picture(&state, 80, 24).contains("✗ A URL starts with http://"));
    assert!(!state.is_changed());
}

#[test]
fn leaving_the_field_of_a_secret_empty_keeps_the_secret() {
    assert!(!after("\n\n\n").is_changed());
}

#[test]
fn deleting_the_active_model_activates_another_and_can_be_undone() {
    assert_eq!(after("d").draft.active.as_deref(), Some("乌龙"));
    assert!(!after("du").is_changed());
}

#[test]
fn every_dialog_can_be_drawn_on_a_tiny_screen() {
    for keys in ["", "n", "m", "a", "dq", "\n\nsecret", "\tn"] {
        let state = after(keys);
        for (columns, rows) in [(1, 1), (10, 4), (30, 8)] {
            assert_eq!(picture(&state, columns, rows).lines().count(), usize::from(rows));
        }
    }
}
