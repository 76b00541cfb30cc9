//! A string that does not show up in logs by accident.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It serialises in the clear, for storage: a listing takes [`Secret::masked`] first.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

const MASK: &str = "****";

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stars, and the last four characters of a secret long enough to spare them.
    pub fn masked(&self) -> Self {
        let length = self.0.chars().count();
        let tail: String =
            if length >= 20 { self.0.chars().skip(length - 4).collect() } else { String::new() };
        if length == 0 { Self::default() } else { Self(format!("{MASK}{tail}")) }
    }

    /// Whether a client sent back what a listing showed, in place of a new secret or URL.
    pub fn is_mask(text: &str) -> bool {
        text.contains(MASK)
    }

    /// 256 random bits in hexadecimal.
    pub fn generate() -> anyhow::Result<Self> {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new())
            .map_err(|_| anyhow::anyhow!("the system's random number generator failed"))?;
        Ok(Self(random.expose().iter().map(|byte| format!("{byte:02x}")).collect()))
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}
