//! Fits a call's candidates to its budgets, before the call is admitted.

use super::ledger::{Demand, Ledger, Payers};
use super::table::{Candidate, Candidates};
use crate::chat::{Fault, Microdollars};

/// The most that the call can cost, whichever candidate answers; nothing if there is no budget.
///
/// A budget cannot count a candidate without a price, so that one is dropped. If that
/// leaves only fallbacks, the call is refused: they are for outages, not for every request.
pub(super) fn worst_case(
    ledger: &Ledger,
    payers: &Payers,
    candidates: &mut Candidates,
    demand: &Demand,
) -> Result<Microdollars, Fault> {
    let mut worst = Microdollars(0);
    if !payers.has_budget() {
        return Ok(worst);
    }
    let is_unpriced = |candidate: &mut Candidate| {
        let ceiling = ledger.ceiling(&candidate.provider().name, candidate.model(), demand);
        worst = worst.max(ceiling.unwrap_or_default());
        ceiling.is_none()
    };
    let unpriced: Vec<_> = candidates.list.extract_if(.., is_unpriced).collect();
    let refused = match candidates.list.is_empty() {
        true => unpriced.iter().min_by_key(|it| it.is_fallback),
        false if candidates.list.iter().any(|it| !it.is_fallback) => None,
        false => unpriced.iter().find(|it| !it.is_fallback),
    };
    let Some(model) = refused.map(|candidate| candidate.model()) else { return Ok(worst) };
    Err(Fault::invalid(format!(
        "the price of `{model}` is unknown, so a budget cannot count it: run `crabtalk model \
         refresh`, or add [pricing.{model:?}] with prompt_cost_per_million and \
         completion_cost_per_million to the config"
    )))
}
