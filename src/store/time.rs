//! Instants and days as the stores count them: from the Unix epoch, in UTC.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

const MILLIS_PER_DAY: u64 = 86_400_000;
const EPOCH: Date = Date::constant(1970, 1, 1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl Millis {
    pub fn now() -> Self {
        Self(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(duration)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(whole_millis(duration)))
    }

    /// The distance to `other` in either direction, so that a clock set back counts as time passing.
    pub fn distance(self, other: Self) -> Duration {
        Duration::from_millis(self.0.abs_diff(other.0))
    }

    pub fn second(self) -> u64 {
        self.0 / 1000
    }

    pub fn day(self) -> Day {
        Day(u32::try_from(self.0 / MILLIS_PER_DAY).unwrap_or(u32::MAX))
    }
}

fn whole_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(pub u32);

impl Day {
    /// The first day there is, for "all time".
    pub const FIRST: Self = Self(0);

    pub fn of(date: Date) -> Self {
        Self(u32::try_from(date.duration_since(EPOCH).as_hours() / 24).unwrap_or(0))
    }

    pub fn date(self) -> Date {
        EPOCH.saturating_add(Duration::from_millis(u64::from(self.0) * MILLIS_PER_DAY))
    }

    pub fn first_of_month(self) -> Self {
        Self::of(self.date().first_of_month())
    }

    pub fn first_of_next_month(self) -> Self {
        Self::of(self.date().last_of_month()).next()
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.date().fmt(f)
    }
}
