//! Well-known providers, by the name that implies them.

use super::ProviderKind;

pub struct Preset {
    pub name: &'static str,
    pub kind: ProviderKind,
    pub base_url: &'static str,
    /// The environment variable that usually holds its key.
    pub key_variable: Option<&'static str>,
    pub default_model: &'static str,
}

pub const ALL: &[Preset] = &[Preset {
    name: "deepseek",
    kind: ProviderKind::Openai,
    base_url: "https://api.deepseek.com/v1",
    key_variable: Some("DEEPSEEK_API_KEY"),
    default_model: "deepseek-chat",
}];

pub fn named(name: &str) -> Option<&'static Preset> {
    ALL.iter().find(|preset| preset.name == name)
}
