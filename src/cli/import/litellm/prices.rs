//! LiteLLM prices a deployment, and we price a name at every provider. So a price comes over only
//! under a name that no deployment with another price goes by.

use serde_json::{Map, Value, json};

use super::deployment::Deployment;
use super::notes::Notes;
use crate::config::provider::{covers, is_pattern};

pub fn write(all: &[Deployment], config: &mut Map<String, Value>, notes: &mut Notes) {
    let mut tables = Map::new();
    for own in all {
        let is_free = |name: &&String| {
            let mut others =
                all.iter().filter(|it| it.name == **name || it.connection.model == **name);
            !is_pattern(name) && others.all(|other| other.prices == own.prices)
        };
        let name = [&own.name, &own.connection.model].into_iter().find(is_free);
        match name.filter(|_| !own.prices.is_empty()) {
            Some(name) => {
                tables.insert(name.clone(), json!(own.prices));
                let mut models = all.iter().map(|it| &it.connection.model);
                if models.any(|model| is_pattern(model) && covers(model, name)) {
                    let note = "its price also applies where a wildcard leads to a model of the same name";
                    notes.risks.add(&own.place, note);
                }
                continue;
            }
            None if !own.prices.is_empty() => notes.risks.add(
                &own.place,
                "its prices are left out, as they would apply to other models too; any built-in price applies",
            ),
            None => {}
        }
        if !own.has_known_price && !is_pattern(&own.connection.model) {
            let note = "no price is known: it is booked at nothing, and refused to keys with a budget, until it has a [pricing] table";
            notes.changed.add(&own.place, note);
        }
    }
    if !tables.is_empty() {
        config.insert("pricing".into(), tables.into());
    }
}
