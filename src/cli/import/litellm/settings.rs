//! What concerns the whole proxy: its key, its limits, and the services that it uses.

use serde_json::{Map, Value, json};

use super::leftovers;
use super::notes::Notes;
use super::section::Section;
use super::variables::Variables;

/// The team that stands for the whole proxy's budget.
const EVERYONE: &str = "everyone";
/// Callbacks that only record. Any other may be a guard.
const LOGGERS: [&str; 16] = [
    "arize",
    "azure_storage",
    "braintrust",
    "datadog",
    "dynamodb",
    "gcs_",
    "helicone",
    "langfuse",
    "langsmith",
    "logfire",
    "lunary",
    "mlflow",
    "opik",
    "s3",
    "sentry",
    "wandb",
];

/// The result always has a key, since LiteLLM may have had its own from the environment.
pub fn access(
    general: &mut Section,
    litellm: &mut Section,
    variables: &Variables,
    config: &mut Map<String, Value>,
    notes: &mut Notes,
) {
    let written = variables.take(general, "master_key").or(variables.take(litellm, "master_key"));
    if written.is_none() {
        let note = "there is none here, so it is LITELLM_MASTER_KEY; while that is unset, nobody is let in";
        notes.changed.add(general.place("master_key"), note);
    }
    let key = written.or_else(|| variables.any(&["LITELLM_MASTER_KEY"], None));
    config.insert("admin_token".into(), json!(key));
    config.insert("keys".into(), json!([{"name": "master", "key": key}]));
    notes.left_out.add(
        "LiteLLM's database",
        "its keys, teams, models, budgets and spend stay there. Make keys and teams with `crabtalk ctl`; their spend starts at zero",
    );
}

pub fn limits(
    litellm: &mut Section,
    general: &mut Section,
    config: &mut Map<String, Value>,
    notes: &mut Notes,
) {
    // For the whole proxy, 0 is no budget. For a key it is one.
    if let Some((budget, reset)) = budget(litellm, notes).filter(|(budget, _)| *budget > 0.0) {
        put(config, &["teams", EVERYONE], json!({"budget": budget, "budget_reset": reset}));
        if let Some(Value::Object(master)) = config.get_mut("keys").and_then(|keys| keys.get_mut(0))
        {
            master.insert("team".into(), EVERYONE.into());
        }
        let note = format!(
            "it is now the budget of the team `{EVERYONE}`, and binds only keys that join it"
        );
        notes.risks.add(litellm.place("max_budget"), note);
    }
    let mut defaults = litellm.section("default_key_generate_params");
    let mut has_defaults = false;
    if let Some((budget, reset)) = budget(&mut defaults, notes) {
        put(config, &["extensions", "budget"], json!({"default_budget": budget, "reset": reset}));
        has_defaults = true;
    }
    for (theirs, ours) in [("rpm_limit", "rpm"), ("tpm_limit", "tpm")] {
        if let Some(limit) = defaults.number(theirs) {
            put(config, &["extensions", "rate_limit", ours], (limit as u64).into());
            has_defaults = true;
        }
    }
    if has_defaults {
        notes.changed.add(&defaults.path, "its limits bind every key that has none, `master` too");
    }
    leftovers::list(defaults, notes);
    if let Some(megabytes) = general.number("max_request_size_mb").filter(|size| *size > 0.0) {
        put(config, &["gateway", "max_body_bytes"], ((megabytes * 1_048_576.0) as u32).into());
    }
}

/// A period that we lack becomes the next longer one, so that no more is spent.
fn budget(section: &mut Section, notes: &mut Notes) -> Option<(f64, &'static str)> {
    let budget = section.number("max_budget")?;
    let Some(duration) = section.text("budget_duration") else { return Some((budget, "never")) };
    let unit = duration.trim().trim_start_matches(|c: char| c.is_ascii_digit());
    let count: f64 = duration.trim().trim_end_matches(unit).parse().unwrap_or(1.0);
    let days = count
        * match unit {
            "s" => 1.0 / 86_400.0,
            "m" => 1.0 / 1440.0,
            "h" => 1.0 / 24.0,
            "d" | "daily" => 1.0,
            "w" | "weekly" => 7.0,
            "mo" | "monthly" => 30.0,
            _ => f64::INFINITY,
        };
    let periods = [("daily", 1.0), ("monthly", 30.0)];
    let (reset, length) =
        periods.into_iter().find(|(_, length)| days <= *length).unwrap_or(("never", 0.0));
    if days != length {
        let note =
            format!("budgets reset daily, monthly or never, so the same amount now resets {reset}");
        notes.changed.add(section.place("budget_duration"), note);
    }
    Some((budget, reset))
}

pub fn services(
    litellm: &mut Section,
    general: &mut Section,
    variables: &Variables,
    config: &mut Map<String, Value>,
    notes: &mut Notes,
) {
    match variables.take(general, "database_url") {
        Some(url) => {
            put(config, &["storage"], json!({"kind": "postgres", "url": url}));
            let note = "CrabTalk makes its own tables there, in the schema `crabtalk`, and leaves LiteLLM's alone";
            notes.changed.add(general.place("database_url"), note);
        }
        None => notes.risks.add(
            general.place("database_url"),
            "there is none here, so each gateway counts budgets and limits alone, in SQLite; give several a [storage] to share",
        ),
    }
    for channel in general.texts("alerting") {
        match variables.any(&["SLACK_WEBHOOK_URL"], None).filter(|_| channel == "slack") {
            Some(url) => put(config, &["alerts", "webhook"], url.into()),
            None => notes.left_out.add(
                general.place("alerting"),
                format!("`{channel}`: alerts go to [alerts] webhook, in Slack's form"),
            ),
        }
    }
    cache(litellm, config, notes);
    for setting in ["callbacks", "success_callback", "failure_callback", "service_callbacks"] {
        for name in litellm.texts(setting) {
            let place = format!("{} (`{name}`)", litellm.place(setting));
            match name.as_str() {
                "otel" => notes.changed.add(place, "traces are set up by the OTEL_* variables"),
                _ if name.starts_with("prometheus") => {
                    notes.changed.add(place, "/metrics is always on, with names of its own")
                }
                _ if LOGGERS.iter().any(|logger| name.starts_with(logger)) => {
                    notes
                        .left_out
                        .add(place, "send it traces with the OTEL_* variables, if it takes them");
                }
                _ => notes.risks.add(place, "it is not run, nor any check that it makes"),
            }
        }
    }
}

fn cache(litellm: &mut Section, config: &mut Map<String, Value>, notes: &mut Notes) {
    let (is_on, mut params) = (litellm.flag("cache"), litellm.section("cache_params"));
    if !is_on {
        return;
    }
    let caches_nothing =
        params.take("supported_call_types", |it| it.as_array()?.is_empty().then_some(())).is_some();
    if caches_nothing || params.text("mode").is_some_and(|mode| mode == "default_off") {
        return notes
            .risks
            .add(litellm.place("cache"), "the cache is off, as no request can ask for it");
    }
    let ttl = params.number("ttl").map(|seconds| json!({"ttl": seconds.ceil() as u32}));
    put(config, &["extensions", "cache"], ttl.unwrap_or_else(|| json!({})));
    let note = "only chat replies that are not streamed are cached, for each key apart, so there may be fewer hits";
    notes.risks.add(litellm.place("cache"), note);
    for name in params.names() {
        notes
            .left_out
            .add(params.place(&name), "the cache is kept in [storage], and matches exactly");
    }
}

fn put(config: &mut Map<String, Value>, path: &[&str], value: Value) {
    match path {
        [] => {}
        [name] => drop(config.insert((*name).into(), value)),
        [name, rest @ ..] => {
            if let Value::Object(table) = config.entry(*name).or_insert_with(|| json!({})) {
                put(table, rest, value);
            }
        }
    }
}
