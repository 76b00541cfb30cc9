//! Reads LiteLLM's `model_prices_and_context_window.json`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Map, Value};

use super::figures::{amount, each, hours, tidy, tokens};
use crate::catalogue::entry::{Abilities, Entry, Retirement};
use crate::catalogue::host::{HOSTS, Host, Role};
use crate::catalogue::price::{Hours, Price, Rates, Tariff};

const SERVICE_TIERS: [&str; 4] = ["flex", "balanced", "priority", "ultrafast"];

/// Where two lines name the same model at the same host, the better one comes first.
pub(super) fn read(json: &[u8]) -> Result<Vec<Entry>> {
    let list: Map<String, Value> = serde_json::from_slice(json)?;
    let mut entries = Vec::new();
    for host in HOSTS {
        for provider in host.litellm {
            let is_its = |model: &Value| {
                let own = model["litellm_provider"].as_str().unwrap_or_default();
                own.split('-').next() == Some(provider)
            };
            let mut models: Vec<_> = list.iter().filter(|(_, model)| is_its(model)).collect();
            models.sort_by_key(|(key, _)| !key.starts_with(&format!("{provider}/")));
            entries.extend(models.into_iter().filter_map(|(key, model)| entry(host, key, model)));
        }
    }
    Ok(entries)
}

fn entry(host: &Host, key: &str, model: &Value) -> Option<Entry> {
    let mode = model["mode"].as_str()?;
    let chats = match mode {
        "chat" | "responses" => true,
        "embedding" | "image_generation" | "audio_speech" | "audio_transcription" => false,
        _ => return None,
    };
    let (region, name) = split_key(host, key)?;
    // Gemini draws and speaks in a chat, whose reply tells those tokens from the text's.
    let mode = if name.starts_with("gemini") { "chat" } else { mode };
    let flag = |name: &str| model[name].as_bool().filter(|_| chats);
    let retirement = model["deprecation_date"].as_str().and_then(|date| date.parse().ok());
    let successor = model["successor_model"].as_str().and_then(|key| split_key(host, key));
    Some(Entry {
        family: String::new(),
        host: host.id.to_owned(),
        name: name.to_ascii_lowercase(),
        region: region.map(str::to_owned),
        price: price(model, mode),
        context_window: tokens(&model["max_input_tokens"]).filter(|_| chats),
        max_output: tokens(&model["max_output_tokens"])
            .filter(|_| chats && host.role == Role::Maker),
        abilities: Abilities {
            chat: Some(chats),
            tools: flag("supports_function_calling"),
            images: flag("supports_vision"),
            thinking: flag("supports_reasoning"),
            always_thinks: flag("thinking_always_on"),
            only_adaptive: flag("supports_adaptive_thinking")
                .map(|adaptive| adaptive && flag("supports_legacy_thinking") != Some(true)),
            sampling: flag("supports_sampling_params"),
            prefill: flag("supports_assistant_prefill"),
            forced_tools: flag("supports_forced_tool_use"),
        },
        retirement: retirement.map(|date| Retirement {
            date: Some(date),
            successor: successor.map(|(_, name)| name.to_owned()),
        }),
    })
}

/// The region and the name in a key. `None` for the price of something that a name does not
/// tell: a size of image, a commitment, a kind of Azure deployment.
fn split_key<'a>(host: &Host, key: &'a str) -> Option<(Option<&'a str>, &'a str)> {
    let bare =
        host.litellm.iter().find_map(|provider| key.strip_prefix(provider)?.strip_prefix('/'));
    let name = bare.unwrap_or(key);
    match (host.id, name.split_once('/')) {
        ("bedrock", Some((region, name))) => {
            let is_region = region.ends_with(|last: char| last.is_ascii_digit());
            (is_region && !name.contains('/')).then_some((Some(region), name))
        }
        ("openai" | "azure", Some(_)) => None,
        _ => Some((None, name)),
    }
}

fn price(model: &Value, mode: &str) -> Option<Price> {
    let tariffs = tariffs(model, mode);
    // A medium that is priced by the token has a price per unit only as an illustration.
    let by_token = tariffs.iter().any(|it| it.rates.output > 0.0);
    let unit = |name: &str, scale| amount(&model[name], scale).filter(|_| !by_token);
    let units = match mode {
        "image_generation" => [unit("output_cost_per_image", 1.0), None, None],
        "audio_speech" => [None, unit("input_cost_per_character", 1e6), None],
        "audio_transcription" => [None, None, unit("input_cost_per_second", 60.0)],
        _ => [None; 3],
    };
    let is_priced = match mode {
        "chat" | "responses" | "embedding" => !tariffs.is_empty(),
        _ => by_token || units.iter().any(Option::is_some),
    };
    let [per_image, per_million_characters, per_minute] = units.map(Option::unwrap_or_default);
    let per_search = &model["search_context_cost_per_query"]["search_context_size_medium"];
    is_priced.then(|| Price {
        tariffs,
        factors: factors(model),
        per_request: amount(&model["input_cost_per_request"], 1.0).unwrap_or_default(),
        per_search: amount(per_search, 1.0).unwrap_or_default(),
        per_image,
        per_million_characters,
        per_minute,
    })
}

fn tariffs(model: &Value, mode: &str) -> Vec<Tariff> {
    let ranged = each(&model["tiered_pricing"]).iter().filter_map(|tier| {
        let above = tier["range"][0].as_f64()? as u64;
        Some(Tariff { above, rates: rates(&[(tier, "")], mode)?, ..Tariff::default() })
    });
    let mut tariffs: Vec<_> = ranged.collect();
    if tariffs.is_empty() {
        let keys = model.as_object().into_iter().flat_map(Map::keys);
        let thousands = keys.filter_map(|key| {
            key.strip_prefix("input_cost_per_token_above_")?.strip_suffix("k_tokens")?.parse().ok()
        });
        let thousands: BTreeSet<u32> = thousands.chain([0]).collect();
        tariffs.extend(thousands.into_iter().filter_map(|thousands| {
            let suffix = format!("_above_{thousands}k_tokens");
            let rates = rates(&[(model, &suffix), (model, "")], mode)?;
            Some(Tariff { above: u64::from(thousands) * 1000, rates, ..Tariff::default() })
        }));
    }
    let off_peak = &model["off_peak_pricing"];
    let hours = off_peak_hours(off_peak);
    if let Some(rates) = rates(&[(off_peak, "")], mode).filter(|_| !hours.is_empty()) {
        tariffs.push(Tariff { hours, rates, ..Tariff::default() });
    }
    tariffs.extend(each(&model["scheduled_pricing"]).iter().filter_map(|change| {
        let from = Some(change["effective_at"].as_str()?.parse().ok()?);
        Some(Tariff {
            from,
            rates: rates(&[(change, ""), (model, "")], mode)?,
            ..Tariff::default()
        })
    }));
    tariffs
}

/// Each rate comes from the first table that has it under that suffix.
fn rates(tables: &[(&Value, &str)], mode: &str) -> Option<Rates> {
    let rate = |name: &str| {
        tables.iter().find_map(|(table, suffix)| amount(&table[format!("{name}{suffix}")], 1e6))
    };
    let plain_output = tables.last().and_then(|(it, _)| amount(&it["output_cost_per_token"], 1e6));
    let rates = Rates {
        input: rate("input_cost_per_token")?,
        output: rate("output_cost_per_token").unwrap_or_default(),
        cache_read: rate("cache_read_input_token_cost"),
        // The list writes zero where a write has no charge of its own.
        cache_write: rate("cache_creation_input_token_cost").filter(|rate| *rate > 0.0),
        one_hour_write: rate("cache_creation_input_token_cost_above_1hr"),
        reasoning: rate("output_cost_per_reasoning_token")
            .filter(|rate| Some(*rate) != plain_output),
        audio_input: rate("input_cost_per_audio_token"),
        audio_output: rate("output_cost_per_audio_token"),
        image_output: rate("output_cost_per_image_token"),
    };
    // The media endpoints do not always say what their tokens are of.
    Some(match mode {
        "image_generation" => Rates { output: rates.image_output.unwrap_or(rates.output), ..rates },
        "audio_speech" => Rates { output: rates.audio_output.unwrap_or(rates.output), ..rates },
        "audio_transcription" => Rates { input: rates.audio_input.unwrap_or(rates.input), ..rates },
        _ => rates,
    })
}

fn off_peak_hours(pricing: &Value) -> Vec<Hours> {
    let windows = each(&pricing["windows"]).iter().chain([pricing]);
    let spans = windows.flat_map(|window| {
        each(&window["hours_utc"]).iter().filter_map(|span| {
            let (start, end) = span.as_str()?.split_once('-')?;
            let weekdays = each(&window["weekdays"]).iter();
            hours(start, end, weekdays.filter_map(|day| u8::try_from(day.as_u64()?).ok()).collect())
        })
    });
    spans.collect()
}

fn factors(model: &Value) -> BTreeMap<String, f64> {
    let standard = model["input_cost_per_token"].as_f64().filter(|cost| *cost > 0.0);
    let tier = |name: &str| {
        Some(tidy(amount(&model[format!("input_cost_per_token_{name}")], 1e6)? / (standard? * 1e6)))
    };
    let own = |name: &str| amount(&model["provider_specific_entry"][name], 1.0);
    let regional =
        ["regional_processing_uplift_multiplier_eu", "regional_endpoint_uplift_multiplier"]
            .into_iter()
            .find_map(|name| amount(&model[name], 1.0));
    // OpenAI's `fast` is another name for `priority`.
    let others = [
        ("fast", own("fast").or_else(|| tier("priority"))),
        ("us", own("us")),
        ("regional", regional),
    ];
    let all = SERVICE_TIERS.map(|name| (name, tier(name))).into_iter().chain(others);
    all.filter_map(|(name, factor)| Some((name.to_owned(), factor?))).collect()
}
