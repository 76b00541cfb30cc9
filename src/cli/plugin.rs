//! `crabtalk plugin`.

use std::process::ExitCode;

use anyhow::Result;

pub(super) fn run(_words: Vec<std::ffi::OsString>, _env: &crate::config::Env) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}

/// The installed plugins, as a section of `--help` that ends in a blank line.
pub(super) fn help(_env: &crate::config::Env) -> String {
    String::new()
}
