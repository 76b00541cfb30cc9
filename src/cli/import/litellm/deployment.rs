//! The entries of `model_list`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::connection::{self, Connection};
use super::leftovers;
use super::notes::Notes;
use super::section::Section;
use super::variables::Variables;
use crate::catalogue::Catalogue;
use crate::chat::Usage;
use crate::config::{Config, Env, Provider};
use crate::llm::provider::{Endpoint, Upstream};

/// Theirs, ours, and how many of their units make one of ours.
const PRICES: [(&str, &str, f64); 8] = [
    ("input_cost_per_token", "prompt_cost_per_million", 1e6),
    ("output_cost_per_token", "completion_cost_per_million", 1e6),
    ("cache_read_input_token_cost", "cache_read_cost_per_million", 1e6),
    ("cache_creation_input_token_cost", "cache_write_cost_per_million", 1e6),
    ("cache_creation_input_token_cost_above_1hr", "cache_write_1h_cost_per_million", 1e6),
    ("output_cost_per_image", "cost_per_image", 1.0),
    ("input_cost_per_image", "cost_per_image", 1.0),
    ("input_cost_per_character", "cost_per_million_characters", 1e6),
];

/// A `[pricing]` table.
pub type Prices = BTreeMap<&'static str, f64>;

pub struct Deployment {
    pub place: String,
    /// What clients call it.
    pub name: String,
    pub connection: Connection,
    /// Its `weight`, `rpm` and `tpm`. The first that any deployment of its name has sets their shares.
    pub shares: [Option<f64>; 3],
    pub order: Option<f64>,
    pub prices: Prices,
    pub has_known_price: bool,
}

/// What applies to every deployment that does not say otherwise.
pub struct Defaults {
    retries: Option<f64>,
    timeout: Option<f64>,
    credentials: BTreeMap<String, Section>,
    vertex: Section,
}

impl Defaults {
    pub fn take(root: &mut Section, router: &mut Section, litellm: &mut Section) -> Self {
        let named = |mut entry: Section| {
            Some((entry.text("credential_name")?, entry.section("credential_values")))
        };
        Self {
            retries: router.number("num_retries").or(litellm.number("num_retries")),
            timeout: router.number("timeout").or(litellm.number("request_timeout")),
            credentials: root.list("credential_list").into_iter().filter_map(named).collect(),
            vertex: litellm.split_off(&["vertex_project", "vertex_location"]),
        }
    }
}

/// Those that can come over, and the names of those that cannot.
pub fn read_all(
    entries: Vec<Section>,
    defaults: &Defaults,
    variables: &Variables,
    catalogue: &Catalogue,
    notes: &mut Notes,
) -> (Vec<Deployment>, BTreeSet<String>) {
    let (mut deployments, mut lost) = (Vec::new(), BTreeSet::new());
    for mut entry in entries {
        let Some(name) = entry.text("model_name") else {
            notes.left_out.add(entry.path, "it has no `model_name`");
            continue;
        };
        let place = format!("{} (`{name}`)", entry.path);
        match convert(entry, name.clone(), defaults, variables, catalogue, notes) {
            Ok(deployment) => deployments.push(deployment),
            Err(error) => {
                notes.left_out.add(place, format!("{error:#}"));
                lost.insert(name);
            }
        }
    }
    (deployments, lost)
}

fn convert(
    mut entry: Section,
    name: String,
    defaults: &Defaults,
    variables: &Variables,
    catalogue: &Catalogue,
    notes: &mut Notes,
) -> Result<Deployment> {
    let (mut params, mut info) = (entry.section("litellm_params"), entry.section("model_info"));
    ensure!(!info.flag("blocked"), "it is blocked");
    if let Some(named) = params.text("litellm_credential_name") {
        let credential = defaults.credentials.get(&named);
        params.fill_from(credential.context("its credential is not in `credential_list`")?);
    }
    let mut connection = connection::read(&mut params, &defaults.vertex, variables, notes)?;
    let retries =
        params.number("num_retries").or(params.number("max_retries")).or(defaults.retries);
    let timeout = params.number("timeout").or(defaults.timeout);
    connection.set("max_retries", retries.map(|count| count as u32));
    connection.set("timeout", timeout.map(|seconds| (seconds.ceil() as u32).max(1)));

    let provider = try_out(&name, &connection)?;
    let mode = info.text("mode");
    match mode.as_deref().unwrap_or(if connection.model.contains("embed") {
        "embedding"
    } else {
        "chat"
    }) {
        "chat" | "completion" => {}
        "responses" => connection.set("api", Some("responses")),
        mode => ensure!(serves(&provider, mode), "`{mode}` is not served at this kind of provider"),
    }

    let mut prices = Prices::new();
    for (theirs, ours, units) in PRICES {
        if let Some(price) = params.number(theirs).or(info.number(theirs)) {
            prices.entry(ours).or_insert((price * units * 1e9).round() / 1e9);
        }
    }
    let known = provider.known_name(catalogue, &connection.model);
    let known = provider.facts(catalogue, known).price;
    if let Some(base) =
        info.text("base_model").or(params.text("base_model")).filter(|_| prices.is_empty())
    {
        let base = base.rsplit('/').next().unwrap_or(&base);
        match provider.facts(catalogue, base).price {
            Some(price) if Some(&price) == known.as_ref() => {}
            Some(price) => {
                let per_million = |usage: Usage| price.cost(&usage, None).0 as f64 / 1e4;
                let [input, output] = [(10_000, 0), (0, 10_000)].map(|(input, output)| {
                    per_million(Usage { input, output, ..Usage::default() })
                });
                prices =
                    [("prompt_cost_per_million", input), ("completion_cost_per_million", output)]
                        .into();
                notes.risks.add(
                    info.place("base_model"),
                    "its basic prices of today are written down, without any higher tier",
                );
            }
            None => {
                notes.risks.add(info.place("base_model"), "its price is not known, and is not used")
            }
        }
    }

    let shares = ["weight", "rpm", "tpm"].map(|name| {
        let share = params.number(name).or(entry.number(name)).or(info.number(name));
        if share.is_some() && name != "weight" {
            let note = "a deployment has no limit of its own: put one on a key or a team";
            notes.risks.add(params.place(name), note);
        }
        share
    });
    let (place, order) = (entry.path.clone(), params.number("order"));
    let has_known_price = known.is_some() || provider.place().is_none();
    [params, info, entry].into_iter().for_each(|section| leftovers::list(section, notes));
    Ok(Deployment { place, name, connection, shares, order, prices, has_known_price })
}

/// The deployment as a provider of its own, if a config can hold it.
fn try_out(name: &str, connection: &Connection) -> Result<Arc<Provider>> {
    let mut settings = connection.settings.clone();
    match name == connection.model {
        true => settings.insert("models".into(), json!([name])),
        false => settings.insert("upstream_names".into(), json!({name: connection.model})),
    };
    let text = toml::to_string(&json!({"providers": {connection.name: Value::Object(settings)}}))?;
    let config = Config::from_text(Path::new(""), &text, &Env::default())
        .map_err(|error| anyhow!("{}", error.root_cause()))?;
    match config.providers.into_values().next() {
        Some(provider) => Ok(provider),
        None => bail!("it makes no provider"),
    }
}

fn serves(provider: &Provider, mode: &str) -> bool {
    let endpoint = match mode {
        "embedding" => Endpoint::Embeddings,
        "rerank" => Endpoint::Rerank,
        "image_generation" => Endpoint::Images,
        "audio_speech" => Endpoint::Speech,
        "audio_transcription" => Endpoint::Transcriptions,
        _ => return false,
    };
    Upstream::new(provider.clone()).supports(endpoint)
}
