//! What the command line sets for every session, and the mode and model that the editor offers.

use agent_client_protocol::v1::schema::{
    SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption, SessionMode,
    SessionModeState,
};
use anyhow::Result;

use super::editor::invalid;
use crate::chat::Microdollars;
use crate::protocol::link::Link;

pub const MODE: &str = "mode";
const MODEL: &str = "model";
/// The id, name and description of each.
const MODES: [(&str, &str, &str); 2] = [
    ("default", "Default", "Works on the project, and asks where the permissions say so"),
    ("plan", "Plan", "Reads and plans, and changes nothing"),
];

pub struct Options {
    pub agent: String,
    /// In place of the agent's own model.
    pub model: Option<String>,
    pub sender: String,
    /// For the turns' commands and the editor's MCP servers.
    pub env: Vec<(String, String)>,
    /// The most that each turn may spend.
    pub budget: Option<Microdollars>,
}

#[derive(Default)]
pub struct Settings {
    /// Whether the conversation's last turn ran in plan mode.
    plans: bool,
    /// A change of that, which no turn has carried out yet.
    pub will_plan: Option<bool>,
    /// In place of the agent's own.
    pub model: Option<String>,
    agents_model: String,
    /// Each with its provider.
    models: Vec<(String, String)>,
}

impl Settings {
    pub fn new(plans: bool, model: Option<String>) -> Self {
        Self { plans, model, ..Self::default() }
    }

    pub async fn read_models(&mut self, link: &Link<'_>, agent: &str) -> Result<()> {
        let own = link.agents().await?.into_iter().find(|it| it.name == agent);
        self.agents_model = match own.and_then(|agent| agent.model) {
            Some(model) => model,
            None => link.stats().await?.active_model,
        };
        self.models = link.models().await?.into_iter().map(|it| (it.name, it.provider)).collect();
        // A provider may serve it by a pattern, which no list shows.
        let current = self.current_model().to_owned();
        if !current.is_empty() && self.models.iter().all(|(name, _)| *name != current) {
            self.models.insert(0, (current, String::new()));
        }
        Ok(())
    }

    pub fn set(&mut self, option: &str, value: String) -> Result<()> {
        match (option, value.as_str()) {
            (MODE, "default" | "plan") => self.will_plan = Some(value == "plan"),
            (MODEL, _) if self.models.iter().any(|(name, _)| *name == value) => {
                self.model = Some(value);
            }
            _ => return Err(invalid(format!("there is no {option} {value:?}"))),
        }
        Ok(())
    }

    pub fn note_turn(&mut self, was_plan: bool) {
        self.plans = was_plan;
        self.will_plan.take_if(|wanted| *wanted == was_plan);
    }

    pub fn mode(&self) -> &'static str {
        if self.will_plan.unwrap_or(self.plans) { "plan" } else { "default" }
    }

    pub fn modes(&self) -> SessionModeState {
        let modes = MODES.map(|(id, name, about)| SessionMode::new(id, name).description(about));
        SessionModeState::new(self.mode(), modes.into())
    }

    pub fn options(&self) -> Vec<SessionConfigOption> {
        let modes = MODES
            .map(|(id, name, about)| SessionConfigSelectOption::new(id, name).description(about));
        let mode = SessionConfigOption::select(MODE, "Mode", self.mode(), Vec::from(modes));
        let mut options = vec![mode.category(SessionConfigOptionCategory::Mode)];
        if !self.current_model().is_empty() {
            let models = self.models.iter().map(|(name, provider)| {
                SessionConfigSelectOption::new(name.clone(), name).description(provider.clone())
            });
            let (current, models) = (self.current_model().to_owned(), Vec::from_iter(models));
            let model = SessionConfigOption::select(MODEL, "Model", current, models);
            options.push(model.category(SessionConfigOptionCategory::Model));
        }
        options
    }

    fn current_model(&self) -> &str {
        self.model.as_deref().unwrap_or(&self.agents_model)
    }
}
