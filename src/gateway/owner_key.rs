//! The secret that shows a client to be this home's owner, which the admin token does not: that one
//! is shared with admins and scrapers, and must not let them run commands.
//!
//! Each start makes a new one, so whoever takes the port while the gateway is down learns nothing of use.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::Secret;
use crate::paths::{self, Home};

/// On file for as long as this lives.
pub struct OwnerKey {
    home: Home,
    pub secret: Secret,
}

fn file(home: &Home) -> PathBuf {
    home.run().join("gateway.key")
}

impl OwnerKey {
    pub(super) fn create(home: &Home) -> Result<Self> {
        let secret = Secret::generate()?;
        paths::create_private_dir(&home.run())?;
        let mut file =
            paths::private_options().create(true).write(true).truncate(true).open(file(home))?;
        file.write_all(secret.expose().as_bytes())?;
        Ok(Self { home: home.clone(), secret })
    }
}

impl Drop for OwnerKey {
    fn drop(&mut self) {
        // A second gateway may have written its own since.
        if read(&self.home).as_ref() == Some(&self.secret) {
            let _ = std::fs::remove_file(file(&self.home));
        }
    }
}

/// That of the gateway that serves this home.
pub fn read(home: &Home) -> Option<Secret> {
    paths::read_text(&file(home)).ok().map(Secret::from)
}
