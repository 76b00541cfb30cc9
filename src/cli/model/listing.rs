//! `crabtalk model list` and `crabtalk model ps`.

use anyhow::Result;
use indicatif::DecimalBytes;

use crate::cli::table;
use crate::llm::local::{self, Loaded, Origin, Pulled, SMALL_MODEL, Unfinished};
use crate::paths::Home;

pub fn on_disk(home: &Home, json: bool) -> Result<()> {
    let (models, unfinished) = (local::list(home)?, local::unfinished(home));
    if json {
        return table::print_json(&models);
    } else if models.is_empty() && unfinished.is_empty() {
        println!("No local models yet. Try: crabtalk model pull {SMALL_MODEL}");
        return Ok(());
    }
    let whole = |Pulled { name, size, pulled_at, origin, .. }| {
        let day = pulled_at.to_zoned_datetime(jiff::tz::TimeZone::system()).date();
        let keeper = match origin {
            Origin::CrabTalk => "CrabTalk",
            Origin::Ollama => "Ollama",
            Origin::HuggingFace => "Hugging Face's cache",
        };
        vec![name, DecimalBytes(size).to_string(), day.to_string(), keeper.into()]
    };
    let partial = |Unfinished { name, size }| {
        vec![name, DecimalBytes(size).to_string(), "unfinished".into(), "CrabTalk".into()]
    };
    let rows = models.into_iter().map(whole).chain(unfinished.into_iter().map(partial));
    table::print(&["NAME", "SIZE", "PULLED", "KEPT BY"], rows)
}

pub fn in_memory(home: &Home, json: bool) -> Result<()> {
    let models = local::all_loaded(home);
    if json {
        return table::print_json(&models);
    } else if models.is_empty() {
        println!("No model is loaded. Each is loaded by its first request.");
        return Ok(());
    }
    let row = |Loaded { name, size, device, context_window, pid, .. }| {
        let size = format!("up to {}", DecimalBytes(size));
        vec![name, size, context_window.to_string(), device, pid.to_string()]
    };
    table::print(&["NAME", "MEMORY", "CONTEXT", "DEVICE", "PID"], models.into_iter().map(row))
}
