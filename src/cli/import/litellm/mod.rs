//! `crabtalk import litellm`: a LiteLLM proxy's `config.yaml` as our config.
//!
//! Each part takes the settings that it understands out of a [`Section`], and whatever stays there
//! is listed. So no setting can be dropped in silence, also none that LiteLLM has yet to invent.

mod connection;
mod deployment;
mod leftovers;
mod notes;
mod prices;
mod routing;
mod section;
mod settings;
mod variables;
mod vendors;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Map, json};

use self::deployment::Defaults;
use self::notes::Notes;
use self::section::Section;
use self::variables::Variables;
use crate::catalogue::Catalogue;
use crate::cli::{Context, table};
use crate::config::{Config, Env};

pub(super) fn run(context: &Context, file: &Path, as_json: bool) -> Result<ExitCode> {
    let mut notes = Notes::default();
    let config = convert(context, Section::read(file)?, &mut notes);
    if !as_json {
        write!(std::io::stderr(), "{}", crate::terminal::clean(&notes.to_string()))?;
    }
    let config = config.with_context(|| format!("cannot import {}", file.display()))?;
    match as_json {
        true => table::print_json(&json!({"config": config, "notes": notes}))?,
        false => write!(std::io::stdout(), "{config}")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn convert(context: &Context, mut root: Section, notes: &mut Notes) -> Result<String> {
    let variables = Variables::new(root.section("environment_variables"), context.env.clone());
    let [mut router, mut litellm, mut general] =
        ["router_settings", "litellm_settings", "general_settings"].map(|name| root.section(name));
    let mut config = Map::new();
    settings::access(&mut general, &mut litellm, &variables, &mut config, notes);

    let defaults = Defaults::take(&mut root, &mut router, &mut litellm);
    let catalogue = Catalogue::open(&context.home);
    let (deployments, lost) =
        deployment::read_all(root.list("model_list"), &defaults, &variables, &catalogue, notes);
    routing::providers(&deployments, &mut router, &mut config, notes);
    routing::aliases_and_fallbacks(&deployments, [&mut router, &mut litellm], &mut config, notes);
    routing::note_diversions(&deployments, &lost, &config, notes);
    prices::write(&deployments, &mut config, notes);
    settings::limits(&mut litellm, &mut general, &mut config, notes);
    settings::services(&mut litellm, &mut general, &variables, &mut config, notes);

    for section in [router, litellm, general, root] {
        leftovers::list(section, notes);
    }
    variables.finish(notes);
    ensure!(!deployments.is_empty(), "it has no `model_list` with a model that CrabTalk can serve");
    let text = toml::to_string(&config)?;
    Config::from_text(Path::new("the result"), &text, &Env::default())?;
    Ok(text)
}
