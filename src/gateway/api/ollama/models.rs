//! `/api/tags`, `/api/show` and `/api/ps`.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Named;
use crate::gateway::error::Result;
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::llm::local::Modelfile;
use crate::router::ledger::digest;
use crate::router::{Description, as_ollama_lists};

/// Clients show any date this far ahead as "forever".
const FOREVER: SignedDuration = SignedDuration::from_hours(100 * 365 * 24);

#[derive(Serialize)]
struct Entry<'a> {
    name: String,
    model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_host: Option<&'a str>,
    modified_at: Timestamp,
    size: u64,
    digest: String,
    details: Value,
    capabilities: Vec<&'static str>,
    /// What one route adds.
    #[serde(flatten)]
    more: Value,
}

pub async fn tags(request: Request<'_>) -> Result {
    let described = request.state.router.describe_all(request.caller()?).await;
    let models = described.iter().map(|model| Entry::new(model, request.state.started_at));
    Ok(reply::json(&json!({"models": Vec::from_iter(models)}))?)
}

pub async fn show(mut request: Request<'_>) -> Result {
    let (named, router) = (request.json::<Named>().await?, &request.state.router);
    let caller = request.caller()?;
    let model = router.describe(caller, &router.for_ollama(caller, named.model()?).await).await?;
    let details = model.file.as_ref().map(|(_, details)| details);
    let mut info = details.map(|details| details.metadata.clone()).unwrap_or_default();
    let family = family(&model);
    info.insert("general.architecture".into(), family.into());
    info.entry("general.basename").or_insert(model.name.as_str().into());
    info.extend(details.map(|it| ("general.parameter_count".into(), it.parameters.into())));
    if let Some(window) = model.context_window {
        info.entry(format!("{family}.context_length")).or_insert(window.into());
    }
    let modelfile = model.file.as_ref().map(|(pulled, _)| &pulled.modelfile);
    let more = json!({
        "system": modelfile.and_then(|it| it.system.as_deref()).unwrap_or_default(),
        "license": "",
        "modelfile": "",
        "parameters": modelfile.map(parameters).unwrap_or_default(),
        "template": details.and_then(|it| it.template.as_deref()).unwrap_or_default(),
        "model_info": info,
    });
    Ok(reply::json(&Entry { more, ..Entry::new(&model, request.state.started_at) })?)
}

/// A model that the key may not use is left out.
pub async fn ps(request: Request<'_>) -> Result {
    let (router, caller, mut models) = (&request.state.router, request.caller()?, Vec::new());
    for loaded in router.loaded() {
        let name = router.for_ollama(caller, &loaded.name).await;
        let Ok(model) = router.describe(caller, &name).await else { continue };
        let more = json!({
            "size_vram": loaded.size_on_gpu,
            "context_length": loaded.context_window,
            "expires_at": loaded.expires_at.or_else(|| Timestamp::now().checked_add(FOREVER).ok()),
        });
        let entry = Entry::new(&model, request.state.started_at);
        models.push(json!(Entry { size: loaded.size, more, ..entry }));
    }
    Ok(reply::json(&json!({"models": models}))?)
}

impl<'a> Entry<'a> {
    /// A model without a file counts as made when the gateway started.
    fn new(model: &'a Description, started_at: Timestamp) -> Self {
        let (pulled, details) = model.file.as_ref().map(|(it, details)| (it, details)).unzip();
        let size = pulled.map_or(0, |it| it.size);
        let abilities = &model.abilities;
        let capabilities = [
            ("completion", abilities.chat),
            ("tools", abilities.tools),
            ("insert", abilities.infill),
            ("vision", abilities.vision),
            ("embedding", abilities.embedding),
            ("thinking", abilities.thinking),
        ];
        Self {
            name: as_ollama_lists(&model.name),
            model: as_ollama_lists(&model.name),
            remote_model: model.is_remote.then_some(&model.name),
            remote_host: model.is_remote.then_some(&model.provider),
            modified_at: pulled.map_or(started_at, |it| it.pulled_at),
            size,
            digest: identifier(&format!("{} {size}", model.name)),
            details: json!({
                "parent_model": "",
                "format": details.map_or("", |_| "gguf"),
                "family": family(model),
                "families": [family(model)],
                "parameter_size": details.map(|it| rounded(it.parameters)).unwrap_or_default(),
                "quantization_level": details.map_or("", |it| &it.quantization),
            }),
            capabilities: capabilities.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
            more: Map::new().into(),
        }
    }
}

/// A line for each setting, with its name and its value.
fn parameters(modelfile: &Modelfile) -> String {
    let Modelfile { temperature, top_p, top_k, min_p, repeat_penalty, num_ctx, stop, .. } =
        modelfile;
    let numbers = [
        ("temperature", json!(temperature)),
        ("top_p", json!(top_p)),
        ("top_k", json!(top_k)),
        ("min_p", json!(min_p)),
        ("repeat_penalty", json!(repeat_penalty)),
        ("num_ctx", json!(num_ctx)),
    ];
    let all = numbers.into_iter().chain(stop.iter().map(|text| ("stop", json!(text))));
    let lines = all.filter(|it| !it.1.is_null()).map(|(name, value)| format!("{name} {value}"));
    Vec::from_iter(lines).join("\n")
}

fn family(model: &Description) -> &str {
    model.file.as_ref().map_or(&model.provider, |(_, details)| &details.architecture)
}

/// Stands where Ollama has the digest of a manifest, by which clients tell models apart.
pub fn identifier(text: &str) -> String {
    digest(text.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn rounded(parameters: u64) -> String {
    match parameters as f64 {
        count if count >= 1e9 => format!("{:.1}B", count / 1e9),
        count => format!("{:.2}M", count / 1e6),
    }
}
