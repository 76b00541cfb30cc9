//! Says when a budget runs low or out, and when a provider fails or recovers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use smol_str::SmolStr;

use super::Ledger;
use super::alert_state::Reported;
use super::caller::Caller;
use crate::chat::Microdollars;
use crate::store::{Day, Millis, Period, Swap};

/// In percent, highest first.
const THRESHOLDS: [u64; 2] = [100, 80];
/// Calls that end within this time are checked together.
const CHECK_DELAY: Duration = Duration::from_millis(500);
/// A provider that fails again sooner after recovering is not reported, so that flapping is not.
const QUIET_PERIOD: Duration = Duration::from_secs(60);
/// Starts the name of the entry that holds an account's last alert.
const ENTRY: &str = "alert:";

impl Ledger {
    pub(super) fn has_alerts(&self) -> bool {
        self.catalog.load().settings.webhook.is_some()
    }

    pub(super) fn check_budgets_soon(self: &Arc<Self>, accounts: Vec<Arc<Caller>>) {
        let mut unchecked = self.alerts.unchecked.lock();
        if unchecked.is_none() {
            let ledger = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(CHECK_DELAY).await;
                if let Err(error) = ledger.check_budgets().await {
                    tracing::debug!("budgets were not checked for alerts: {error:#}");
                }
            });
        }
        let named = accounts.into_iter().map(|account| (account.name.clone(), account));
        unchecked.get_or_insert_default().extend(named);
    }

    async fn check_budgets(&self) -> Result<()> {
        let accounts = self.alerts.unchecked.lock().take().unwrap_or_default();
        let (accounts, today) = (Vec::from_iter(accounts.into_values()), Millis::now().day());
        let period = |it: &Arc<Caller>| Period {
            account: it.name.clone(),
            since: it.limits.period_start(today),
        };
        let spent = self.store.spent(accounts.iter().map(period).collect()).await?;
        self.catalog.read_entries().await?;
        for (account, spent) in accounts.iter().zip(spent) {
            self.check_budget(account, spent, today).await?;
        }
        Ok(())
    }

    /// The store remembers what was said, so that neither a restart nor another gateway repeats it.
    async fn check_budget(&self, account: &Caller, spent: Microdollars, today: Day) -> Result<()> {
        let (limits, budget) = (account.limits, account.limits.budget.unwrap_or_default());
        let is_reached =
            |percent: &u64| spent.0.saturating_mul(100) >= budget.0.saturating_mul(*percent);
        let Some(percent) = THRESHOLDS.into_iter().find(is_reached) else { return Ok(()) };
        let name = format!("{ENTRY}{}", account.name);
        let old = self.catalog.load().entries.as_ref().and_then(|it| it.values.get(&name).cloned());
        let new = [limits.period_start(today).0.into(), budget.0, percent];
        let said = old.as_deref().and_then(|json| serde_json::from_str::<[u64; 3]>(json).ok());
        if said.is_some_and(|said| said[..2] == new[..2] && said[2] >= percent)
            || !self.store.swap(Swap { name, old, new: Some(serde_json::to_string(&new)?) }).await?
        {
            return Ok(());
        }
        let next = match (percent, limits.next_reset(today)) {
            (100, Some(day)) => format!(" Its requests are refused until {day} (UTC)."),
            (100, None) => " Its requests are refused until the budget is raised.".into(),
            _ => String::new(),
        };
        let who = account.describe();
        self.alert(format!(
            "{who} has reached {percent}% of its budget: {spent} of {budget}.{next}"
        ));
        Ok(())
    }

    pub(super) fn provider_failed(&self, provider: &SmolStr, model: &SmolStr, cause: &str) {
        if !self.has_alerts() {
            return;
        }
        let mut providers = self.alerts.providers.lock();
        let is_news = providers.get(provider).is_none_or(|reported| match reported {
            Reported::Failing { .. } => false,
            Reported::Recovered { at } => at.elapsed() >= QUIET_PERIOD,
        });
        if is_news {
            providers.insert(provider.clone(), Reported::Failing { model: model.clone() });
            self.alert(format!("the provider `{provider}` is failing on `{model}`: {cause}"));
        }
    }

    pub(super) fn provider_answered(&self, provider: &str, model: &str) {
        if !self.has_alerts() {
            return;
        }
        if let Some(reported) = self.alerts.providers.lock().get_mut(provider)
            && matches!(reported, Reported::Failing { model: failing } if **failing == *model)
        {
            *reported = Reported::Recovered { at: Instant::now() };
            self.alert(format!("the provider `{provider}` has recovered."));
        }
    }

    fn alert(&self, text: String) {
        if let Some(url) = &self.catalog.load().settings.webhook {
            self.alerts.webhook.post(url, format!("CrabTalk: {text}"));
        }
    }
}
