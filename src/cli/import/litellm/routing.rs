//! Deployments as providers with weights, and the aliases and fallbacks between their names.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::deployment::Deployment;
use super::leftovers;
use super::notes::Notes;
use super::section::Section;
use crate::config::provider::{covers, is_pattern};

/// Deployments that differ only in their models.
struct Shared<'a> {
    first: &'a Deployment,
    weight: u32,
    members: Vec<&'a Deployment>,
}

pub fn providers(
    all: &[Deployment],
    router: &mut Section,
    config: &mut Map<String, Value>,
    notes: &mut Notes,
) {
    let place = router.place("routing_strategy");
    match router.text("routing_strategy").as_deref() {
        None | Some("simple-shuffle") => {}
        Some("least-busy" | "latency-based-routing") => {
            notes.changed.add(place, "deployments are drawn by weight")
        }
        Some(_) => {
            notes.risks.add(place, "deployments are drawn by weight, whatever their cost and use")
        }
    }
    let mut providers: Vec<Shared<'_>> = Vec::new();
    for deployment in all {
        let group: Vec<_> = all.iter().filter(|other| other.name == deployment.name).collect();
        let weight = weight(deployment, &group);
        note_order(deployment, &group, notes);
        let fits = |it: &&mut Shared<'_>| {
            let (theirs, own) = (&it.first.connection, &deployment.connection);
            (theirs.name, &theirs.settings, it.weight) == (own.name, &own.settings, weight)
                && it.members.iter().all(|member| can_share(member, deployment))
        };
        match providers.iter_mut().find(fits) {
            Some(provider) => provider.members.push(deployment),
            None => providers.push(Shared { first: deployment, weight, members: vec![deployment] }),
        }
    }
    let mut tables = Map::new();
    for provider in providers {
        let base = provider.first.connection.name;
        let numbered = (2..).map(|number| format!("{base}-{number}"));
        let name =
            std::iter::once(base.to_owned()).chain(numbered).find(|it| !tables.contains_key(it));
        tables.insert(name.unwrap_or_default(), provider.table());
    }
    config.insert("providers".into(), tables.into());
}

/// At one provider a name has one meaning, and a pattern in `upstream_names` renames all that it covers.
fn can_share(a: &Deployment, b: &Deployment) -> bool {
    a.name != b.name
        && !covers(&a.name, b.name.trim_end_matches('*'))
        && !covers(&b.name, a.name.trim_end_matches('*'))
}

impl Shared<'_> {
    fn table(self) -> Value {
        let mut table = self.first.connection.settings.clone();
        let (same, renamed): (Vec<_>, Vec<_>) =
            self.members.into_iter().partition(|it| it.name == it.connection.model);
        if self.weight != 1 {
            table.insert("weight".into(), self.weight.into());
        }
        if !same.is_empty() {
            table.insert("models".into(), same.iter().map(|it| it.name.as_str()).collect());
        }
        if !renamed.is_empty() {
            let names = renamed.iter().map(|it| (it.name.clone(), json!(it.connection.model)));
            table.insert("upstream_names".into(), Value::Object(names.collect()));
        }
        table.into()
    }
}

/// Zero makes a spare, which is what a later `order` is.
fn weight(deployment: &Deployment, group: &[&Deployment]) -> u32 {
    let first = group.iter().filter_map(|it| it.order).reduce(f64::min);
    if deployment.order != first {
        return 0;
    }
    let leaders: Vec<_> = group.iter().filter(|it| it.order == first).collect();
    let columns = deployment.shares.iter().enumerate().map(|(at, own)| {
        let all = leaders.iter().filter_map(|it| it.shares.get(at).copied().flatten());
        (own.unwrap_or(0.0), all.collect::<Vec<_>>())
    });
    let mut used =
        columns.filter(|(_, all)| leaders.len() > 1 && all.iter().any(|share| *share > 0.0));
    let Some((own, all)) = used.next() else { return 1 };
    let largest = all.iter().copied().fold(0.0, f64::max);
    let is_whole = largest <= f64::from(u32::MAX) && all.iter().all(|share| share.fract() == 0.0);
    (if is_whole { own } else { (own / largest * 1000.0).ceil() }) as u32
}

fn note_order(deployment: &Deployment, group: &[&Deployment], notes: &mut Notes) {
    let earlier =
        group.iter().filter_map(|it| it.order).filter(|order| deployment.order > Some(*order));
    if earlier.map(f64::to_bits).collect::<BTreeSet<_>>().len() > 1 {
        let note = "all deployments after the first order are spares, tried in no set order";
        notes.risks.add(format!("{}.litellm_params.order", deployment.place), note);
    }
    let retries = deployment.connection.settings.get("max_retries").and_then(Value::as_u64);
    if retries.is_some_and(|retries| retries + 1 < group.len() as u64) {
        let note = "a request that fails or times out goes on to every other deployment of its name, however few its retries";
        notes.risks.add(&deployment.place, note);
    }
}

pub fn aliases_and_fallbacks(
    all: &[Deployment],
    mut sections: [&mut Section; 2],
    config: &mut Map<String, Value>,
    notes: &mut Notes,
) {
    let is_served = |name: &str| all.iter().any(|it| it.name == name || covers(&it.name, name));
    let mut aliases = Map::new();
    for (section, setting) in sections.iter_mut().zip(["model_group_alias", "model_alias_map"]) {
        let mut table = section.section(setting);
        for alias in table.names() {
            let read =
                |value: &Value| value.get("model").unwrap_or(value).as_str().map(String::from);
            match table.take(&alias, read) {
                Some(model) if is_served(&model) => drop(aliases.insert(alias, model.into())),
                Some(_) => notes.left_out.add(table.place(&alias), "its model is not served"),
                None => {}
            }
        }
        leftovers::list(table, notes);
    }

    let (mut fallbacks, mut default) = (Map::new(), Vec::new());
    let mut served = |place: String, mut names: Vec<String>| {
        for name in names.extract_if(.., |name| !is_served(name) && !aliases.contains_key(name)) {
            notes.left_out.add(&place, format!("the fallback `{name}` is not served"));
        }
        names
    };
    let mut unread = Vec::new();
    for section in sections {
        default
            .extend(served(section.place("default_fallbacks"), section.texts("default_fallbacks")));
        for mut rule in section.list("fallbacks") {
            for model in rule.names().into_iter().filter(|name| name == "*" || !is_pattern(name)) {
                let names = served(rule.path.clone(), rule.texts(&model));
                match model.as_str() {
                    "*" => default.extend(names),
                    _ => drop(fallbacks.entry(model).or_insert(names.into())),
                }
            }
            unread.push(rule);
        }
    }
    unread.into_iter().for_each(|rule| leftovers::list(rule, notes));
    for Deployment { name, place, .. } in all.iter().filter(|_| !default.is_empty()) {
        let others: Value =
            default.iter().filter(|other| *other != name).map(String::as_str).collect();
        match is_pattern(name) {
            true => notes.left_out.add(place, "a wildcard has no default fallbacks"),
            false => drop(fallbacks.entry(name).or_insert(others)),
        }
    }
    fallbacks.retain(|_, names| *names != json!([]));
    let tables = [("aliases", aliases), ("fallbacks", fallbacks)].into_iter();
    config.extend(
        tables
            .filter(|(_, table)| !table.is_empty())
            .map(|(name, table)| (name.into(), table.into())),
    );
}

/// The requests of a deployment that was left out may now go to a more expensive or less private one.
pub fn note_diversions(
    all: &[Deployment],
    lost: &BTreeSet<String>,
    config: &Map<String, Value>,
    notes: &mut Notes,
) {
    for name in lost {
        let has_fallbacks = config.get("fallbacks").is_some_and(|table| table.get(name).is_some());
        let is_covered =
            |it: &Deployment| it.name == *name || covers(&it.name, name.trim_end_matches('*'));
        if has_fallbacks || all.iter().any(is_covered) {
            let note = "a deployment of it is left out, so its requests go to other deployments or to fallbacks";
            notes.risks.add(format!("`{name}`"), note);
        }
    }
}
