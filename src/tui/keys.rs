//! What each key does on the config screen.

use anyhow::{Context, Result, ensure};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use serde_json::json;

use super::draft::Tab;
use super::form::{self, Format, Setting};
use super::presets;
use super::state::{Dialog, Purpose, Row, State};
use crate::config::{check_name, edit};
use crate::terminal::{self, Choice, Field, Menu};

/// What only the screen's owner can do.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Save,
    SaveAndQuit,
    Quit,
    Test(String),
}

impl State {
    pub fn handle(&mut self, input: &Event) -> Option<Effect> {
        let key = input.as_key_press_event();
        if key.is_some() {
            self.status = None;
        }
        let before = self.draft.clone();
        let effect = match (self.dialog.take(), key) {
            (Some(dialog), _) => self.answer(dialog, input),
            (None, Some(key)) if key.code == KeyCode::Char('u') => {
                self.draft = self.undo.pop().unwrap_or(before);
                self.keep_cursor_inside();
                return None;
            }
            (None, key) => self.press(&key?),
        };
        if self.draft != before {
            self.keep_a_model_active(&before.all_models());
            self.undo.push(before);
        }
        self.keep_cursor_inside();
        effect
    }

    fn press(&mut self, key: &KeyEvent) -> Option<Effect> {
        let providers = self.tab == Tab::Providers;
        let cursor = self.setting.as_mut().unwrap_or(&mut self.row);
        match key.code {
            _ if is_save(key) => return Some(Effect::Save),
            _ if terminal::is_interrupt(key) => return self.quit(),
            _ if key.modifiers.contains(KeyModifiers::CONTROL) => {}
            KeyCode::Char('q') => return self.quit(),
            KeyCode::Up | KeyCode::Char('k') => *cursor = cursor.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => *cursor += 1,
            KeyCode::Tab | KeyCode::BackTab => {
                (self.tab, self.row, self.setting) =
                    (if providers { Tab::Mcps } else { Tab::Providers }, 0, None);
            }
            KeyCode::Esc | KeyCode::Left => self.setting = None,
            KeyCode::Right => self.setting = self.setting.or(Some(0)),
            KeyCode::Enter => self.edit(),
            KeyCode::Char('n') if providers => self.choose(Purpose::Preset, presets::choices(), ""),
            KeyCode::Char('n') => self.input(Purpose::Name(json!({})), ""),
            KeyCode::Char('m') if providers && self.name().is_some() => {
                self.input(Purpose::Model(None), "")
            }
            KeyCode::Char('t') if providers => return self.name().map(Effect::Test),
            KeyCode::Char('a') if providers => self.activate(),
            KeyCode::Char('d') | KeyCode::Delete => self.delete(),
            _ => {}
        }
        None
    }

    fn quit(&mut self) -> Option<Effect> {
        self.dialog = self.is_changed().then_some(Dialog::Unsaved);
        self.dialog.is_none().then_some(Effect::Quit)
    }

    fn edit(&mut self) {
        match (self.current_setting(), self.selected()) {
            (Some(setting), _) => self.edit_setting(setting),
            (None, Some(Row::Entry(_))) => self.setting = Some(0),
            (None, Some(Row::Model { model, .. })) => {
                self.input(Purpose::Model(Some(model.clone())), &model)
            }
            (None, Some(Row::Pulled(_))) => self.activate(),
            (None, None) => {}
        }
    }

    fn edit_setting(&mut self, setting: Setting) {
        let text = self.table().map(|table| setting.text(table)).unwrap_or_default();
        match setting.format {
            Format::Switch(_) => {
                self.status = self
                    .set(&setting, if text == "on" { "off" } else { "on" })
                    .err()
                    .map(|error| Err(error.to_string()))
            }
            Format::Kind => {
                let kinds =
                    form::KINDS.iter().map(|kind| ((*kind).to_owned(), String::new())).collect();
                self.choose(Purpose::Setting(setting), kinds, &text);
            }
            _ if setting.is_secret() && !form::is_reference(&text) => {
                self.input(Purpose::Setting(setting), "")
            }
            _ => self.input(Purpose::Setting(setting), &text),
        }
    }

    fn activate(&mut self) {
        let models = match self.selected() {
            Some(Row::Model { model, .. } | Row::Pulled(model)) => vec![model],
            Some(Row::Entry(name)) => self.draft.models(&name),
            None => return,
        };
        match &models[..] {
            [] => self.status = Some(Err("It has no models: press m to add one".into())),
            [only] => self.draft.active = Some(only.clone()),
            _ => {
                let active = self.draft.active.clone().unwrap_or_default();
                self.choose(
                    Purpose::Active,
                    models.into_iter().map(|model| (model, String::new())).collect(),
                    &active,
                );
            }
        }
    }

    fn delete(&mut self) {
        let done = match (self.current_setting(), self.selected()) {
            (Some(setting), _) => {
                self.set(&setting, "").map(|()| format!("Cleared {}", setting.label.trim()))
            }
            (None, Some(Row::Entry(name))) => {
                self.draft.entries_mut(self.tab).shift_remove(&name);
                Ok(format!("Deleted {name}"))
            }
            (None, Some(Row::Model { provider, model })) => {
                let kept = self
                    .draft
                    .models(&provider)
                    .into_iter()
                    .filter(|listed| *listed != model)
                    .collect();
                self.draft.set_models(&provider, kept);
                Ok(format!("Deleted {model}"))
            }
            (None, Some(Row::Pulled(_))) => {
                Err(anyhow::anyhow!("`crabtalk model rm` deletes a local model"))
            }
            (None, None) => return,
        };
        self.status = Some(
            done.map(|done| format!("{done}; u undoes it")).map_err(|error| error.to_string()),
        );
    }

    /// Passes a key to the open dialog, and puts the dialog back unless that closes it.
    fn answer(&mut self, mut dialog: Dialog, input: &Event) -> Option<Effect> {
        let key = input.as_key_press_event().unwrap_or(KeyCode::Null.into());
        match &mut dialog {
            Dialog::Unsaved if terminal::is_interrupt(&key) => return Some(Effect::Quit),
            _ if key.code == KeyCode::Esc || terminal::is_interrupt(&key) => return None,
            Dialog::Unsaved => match key.code {
                KeyCode::Char('s') => return Some(Effect::SaveAndQuit),
                KeyCode::Char('q' | 'd') => return Some(Effect::Quit),
                _ => {}
            },
            Dialog::Choose { purpose, options, menu } => {
                if let Some(option) =
                    menu.press(&key).and_then(|picked| options.get(*picked.first()?))
                {
                    self.status = self
                        .accept(purpose.clone(), option)
                        .err()
                        .map(|error| Err(error.to_string()));
                    return None;
                }
            }
            Dialog::Input { purpose, field, error, suggestion } => {
                let offered = if let Purpose::Model(_) = purpose {
                    self.suggestions(&field.text())
                } else {
                    Vec::new()
                };
                match key.code {
                    KeyCode::Up => *suggestion = suggestion.and_then(|index| index.checked_sub(1)),
                    KeyCode::Down => {
                        *suggestion = offered
                            .len()
                            .checked_sub(1)
                            .map(|last| suggestion.map_or(0, |index| last.min(index + 1)))
                    }
                    code if code == KeyCode::Enter || is_save(&key) => {
                        let text = suggestion
                            .and_then(|index| offered.get(index).cloned())
                            .unwrap_or_else(|| field.text());
                        match self.accept(purpose.clone(), text.trim()) {
                            Ok(()) => return is_save(&key).then_some(Effect::Save),
                            Err(problem) => *error = Some(problem.to_string()),
                        }
                    }
                    _ => {
                        field.handle(input);
                        (*error, *suggestion) = (None, None);
                    }
                }
            }
        }
        self.dialog = Some(dialog);
        None
    }

    fn accept(&mut self, purpose: Purpose, text: &str) -> Result<()> {
        match purpose {
            Purpose::Preset => {
                let is_free =
                    !self.draft.entries(self.tab).contains_key(text) && text != presets::CUSTOM;
                self.input(
                    Purpose::Name(presets::table(text, &self.env)),
                    if is_free { text } else { "" },
                );
            }
            Purpose::Name(table) => {
                check_name(self.tab.noun(), text)?;
                ensure!(
                    !self.draft.entries(self.tab).contains_key(text),
                    "There is already one called {text}"
                );
                self.draft.entries_mut(self.tab).insert(text.to_owned(), table);
                self.tests.remove(text);
                self.row = self
                    .rows()
                    .iter()
                    .position(|row| *row == Row::Entry(text.to_owned()))
                    .unwrap_or(0);
                self.setting = Some(0);
            }
            // A secret's field opens empty, so leaving it empty must not erase the secret.
            Purpose::Setting(setting) if setting.is_secret() && text.is_empty() => {}
            Purpose::Setting(setting) => self.set(&setting, text)?,
            Purpose::Model(old) => self.put_model(old, text)?,
            Purpose::Active => self.draft.active = Some(text.to_owned()),
        }
        Ok(())
    }

    fn put_model(&mut self, old: Option<String>, model: &str) -> Result<()> {
        ensure!(!model.is_empty() && !model.contains('\n'), "Give the model's name, on one line");
        let provider = self.name().context("No provider is selected")?;
        let mut models = self.draft.models(&provider);
        ensure!(
            old.as_deref() == Some(model) || !models.iter().any(|listed| listed == model),
            "It is already listed"
        );
        match models.iter_mut().find(|listed| Some(&**listed) == old.as_ref()) {
            Some(listed) => model.clone_into(listed),
            None => models.push(model.to_owned()),
        }
        self.draft.set_models(&provider, models);
        if old.is_some() && old == self.draft.active {
            self.draft.active = Some(model.to_owned());
        }
        let row = Row::Model { provider, model: model.to_owned() };
        (self.row, self.setting) =
            (self.rows().iter().position(|other| *other == row).unwrap_or(self.row), None);
        Ok(())
    }

    fn set(&mut self, setting: &Setting, text: &str) -> Result<()> {
        let name = self.name().context("Nothing is selected")?;
        self.tests.remove(&name);
        let moves = self.tab == Tab::Providers
            && matches!(setting.format, Format::Kind | Format::Url)
            && !text.is_empty();
        let before = self.draft.provider(&name, &self.env).ok().filter(|_| moves);
        let table =
            self.draft.entries_mut(self.tab).get_mut(&name).context("Nothing is selected")?;
        setting.set(table, text)?;
        if let Some((provider, table)) = before.zip(table.as_object_mut()) {
            let implied = edit::implied(&provider, |key| table.contains_key(key));
            table.extend(implied);
        }
        Ok(())
    }

    pub fn current_setting(&self) -> Option<Setting> {
        self.settings().into_iter().nth(self.setting?)
    }

    fn input(&mut self, purpose: Purpose, text: &str) {
        self.dialog =
            Some(Dialog::Input { purpose, field: Field::new(text), error: None, suggestion: None });
    }

    fn choose(&mut self, purpose: Purpose, options: Vec<(String, String)>, current: &str) {
        let first = options.iter().position(|(option, _)| option == current).unwrap_or(0);
        let menu =
            Menu::new(options.iter().map(|(option, detail)| Choice::new(option, detail)).collect())
                .at(first);
        self.dialog = Some(Dialog::Choose {
            purpose,
            options: options.into_iter().map(|(option, _)| option).collect(),
            menu,
        });
    }

    /// The first model becomes the active one, and so does another when the active one is deleted.
    fn keep_a_model_active(&mut self, before: &[String]) {
        let now = [self.draft.all_models(), self.pulled.clone()].concat();
        let is_gone = |active: &String| before.contains(active) && !now.contains(active);
        if self
            .draft
            .active
            .as_ref()
            .map_or(before.is_empty() && self.tab == Tab::Providers, is_gone)
        {
            self.draft.active = now.into_iter().next();
        }
    }

    fn keep_cursor_inside(&mut self) {
        self.row = self.row.min(self.rows().len().saturating_sub(1));
        self.setting =
            self.setting.and_then(|index| Some(index.min(self.settings().len().checked_sub(1)?)));
    }
}

fn is_save(key: &KeyEvent) -> bool {
    key.code == KeyCode::Char('s') && key.modifiers.contains(KeyModifiers::CONTROL)
}
