//! Where a deployment is and how to sign in there, as the settings of one of our providers.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::notes::Notes;
use super::section::Section;
use super::variables::Variables;
use super::vendors::{self, Vendor};
use crate::config::ProviderKind;

pub struct Connection {
    /// What to call the provider.
    pub name: &'static str,
    pub settings: Map<String, Value>,
    /// The provider's own name for the model.
    pub model: String,
}

/// An error says why the deployment cannot come over.
pub fn read(
    params: &mut Section,
    vertex_defaults: &Section,
    variables: &Variables,
    notes: &mut Notes,
) -> Result<Connection> {
    let written = variables.take(params, "model").context("it has no `litellm_params.model`")?;
    let (vendor, model) = vendor_of(&written, params.text("custom_llm_provider"))?;
    let mut connection =
        Connection { name: vendor.name, settings: Map::new(), model: model.into() };
    connection.set("kind", Some(json!(vendor.kind)));

    let url = variables.take(params, "api_base").or_else(|| variables.take(params, "base_url"));
    if vendor.name == "openai" && url.as_ref().is_some_and(|url| !url.contains("api.openai.com")) {
        // Its name would give it OpenAI's own habits.
        connection.name = "compatible";
    }
    let usual =
        || variables.any(vendor.url_variables, Some(vendor.url).filter(|it| !it.is_empty()));
    connection.set("base_url", url.or_else(usual));
    let key =
        variables.take(params, "api_key").or_else(|| variables.take(params, "azure_ad_token"));
    let needs_no_key = ["vllm", "lmstudio"].contains(&vendor.name).then_some("");
    connection.set("api_key", key.or_else(|| variables.any(vendor.key_variables, needs_no_key)));

    match vendor.kind {
        ProviderKind::Azure => connection.azure(params, variables, notes),
        ProviderKind::Bedrock => connection.bedrock(params, variables)?,
        ProviderKind::Vertex => {
            connection.vertex(params, vertex_defaults.clone(), variables, notes)?
        }
        _ => {}
    }
    if ["openai", "azure"].contains(&vendor.name) && connection.strip("responses/") {
        connection.set("api", Some("responses"));
    }
    if vendor.name == "fireworks" && !model.starts_with("accounts/") {
        connection.model = format!("accounts/fireworks/models/{model}");
    }
    connection.headers(params, variables, notes);
    Ok(connection)
}

fn vendor_of(written: &str, named: Option<String>) -> Result<(&'static Vendor, &str)> {
    let (prefix, model) = match (&named, written.split_once('/')) {
        (Some(named), Some((prefix, model))) if named == prefix => (prefix, model),
        (Some(named), _) => (named.as_str(), written),
        (None, Some(parts)) => parts,
        (None, None) => {
            let hint = "its model names no provider: write it like `openai/NAME`";
            (vendors::implied_prefix(written).context(hint)?, written)
        }
    };
    let vendor = vendors::with_prefix(prefix).with_context(|| {
        format!("`{prefix}` is not a known provider. If it has an OpenAI-compatible API, write `openai/NAME` and its `api_base`")
    })?;
    Ok((vendor, model))
}

impl Connection {
    pub fn set(&mut self, name: &str, value: Option<impl Into<Value>>) {
        self.settings.extend(value.map(|value| (name.to_owned(), value.into())));
    }

    /// Takes a part off the model's name that only steers LiteLLM, and says whether it was there.
    fn strip(&mut self, prefix: &str) -> bool {
        let rest = self.model.strip_prefix(prefix).map(String::from);
        rest.map(|rest| self.model = rest).is_some()
    }

    fn azure(&mut self, params: &mut Section, variables: &Variables, notes: &mut Notes) {
        if self.name == "foundry" {
            notes.changed.add(&params.path, "Azure AI Foundry is called through its OpenAI or Anthropic API: try it with `crabtalk doctor --live`");
            if self.model.contains("claude") {
                self.set("kind", Some("anthropic"));
            }
            return;
        }
        self.strip("o_series/");
        self.strip("gpt5_series/");
        let usual = || variables.any(&["AZURE_API_VERSION"], Some("v1"));
        self.set("api_version", variables.take(params, "api_version").or_else(usual));
    }

    fn bedrock(&mut self, params: &mut Section, variables: &Variables) -> Result<()> {
        self.strip("converse/");
        self.strip("invoke/");
        ensure!(
            !self.model.contains('/') || self.model.starts_with("arn:"),
            "only Bedrock's Converse API is spoken"
        );
        if let Some(id) = variables.take(params, "model_id") {
            self.model = id;
        }
        let of_arn = self.model.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2));
        let region = variables.take(params, "aws_region_name").or(of_arn.map(String::from));
        let usual = || variables.any(&["AWS_REGION_NAME", "AWS_REGION"], Some("us-west-2"));
        self.set("region", region.or_else(usual));
        for (ours, theirs) in [
            ("base_url", "aws_bedrock_runtime_endpoint"),
            ("access_key", "aws_access_key_id"),
            ("secret_key", "aws_secret_access_key"),
            ("session_token", "aws_session_token"),
            ("profile", "aws_profile_name"),
        ] {
            self.set(ours, variables.take(params, theirs));
        }
        let bearer = "AWS_BEARER_TOKEN_BEDROCK";
        if variables.is_set(bearer) && !self.settings.contains_key("api_key") {
            self.set("api_key", variables.any(&[bearer], None));
        }
        Ok(())
    }

    fn vertex(
        &mut self,
        params: &mut Section,
        mut defaults: Section,
        variables: &Variables,
        notes: &mut Notes,
    ) -> Result<()> {
        self.strip("gemini/");
        ensure!(
            ["gemini", "claude", "*"].iter().any(|part| self.model.contains(part)),
            "of Vertex AI's models, only Gemini and Claude are served"
        );
        let mut take = |name: &str| {
            let own = variables.take(params, &format!("vertex_{name}"));
            own.or_else(|| variables.take(params, &format!("vertex_ai_{name}")))
                .or_else(|| variables.take(&mut defaults, &format!("vertex_{name}")))
        };
        let (project, region, credentials) =
            (take("project"), take("location"), take("credentials"));
        self.set("project", project.or_else(|| variables.any(&["VERTEXAI_PROJECT"], Some(""))));
        let usual =
            || variables.any(&["VERTEXAI_LOCATION", "VERTEX_LOCATION"], Some("us-central1"));
        self.set("region", region.or_else(usual));
        match credentials.as_deref().map(str::trim) {
            Some(json) if json.starts_with('{') => {
                bail!("its credentials are written out: put them in a file, and name that")
            }
            Some(variable) if variable.starts_with("${") => {
                let note = "the variable must hold the name of a file, and not its JSON";
                notes.changed.add(params.place("vertex_credentials"), note);
            }
            _ => {}
        }
        self.set("credentials_file", credentials);
        Ok(())
    }

    fn headers(&mut self, params: &mut Section, variables: &Variables, notes: &mut Notes) {
        let mut headers = Map::new();
        if let Some(organization) = variables.take(params, "organization") {
            headers.insert("OpenAI-Organization".into(), organization.into());
        }
        for mut section in ["headers", "extra_headers"].map(|name| params.section(name)) {
            for name in section.names() {
                let value = variables.take(&mut section, &name);
                headers.extend(value.map(|value| (name, value.into())));
            }
            super::leftovers::list(section, notes);
        }
        self.set("headers", Some(headers).filter(|headers| !headers.is_empty()));
    }
}
