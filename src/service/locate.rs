//! Finds `crabtalk-<name>` programs: beside this executable, on PATH, then where cargo installs.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;

use crate::spawn;

const PREFIX: &str = "crabtalk-";

/// The program behind `crabtalk <name>`.
pub fn locate_plugin(name: &str) -> Option<PathBuf> {
    if !super::is_valid_name(name) {
        return None;
    }
    let folders = env::join_paths(folders()).ok()?;
    which::which_in_global(format!("{PREFIX}{name}"), Some(folders)).ok()?.next()
}

/// The name of every plugin that [`locate_plugin`] finds.
pub fn installed_plugins() -> BTreeSet<String> {
    let files = folders().flat_map(std::fs::read_dir).flatten().flatten();
    files
        .filter_map(|file| {
            Some(file.path().file_stem()?.to_str()?.strip_prefix(PREFIX)?.to_owned())
        })
        .filter(|name| locate_plugin(name).is_some())
        .collect()
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let beside = spawn::own_path().ok().and_then(|exe| Some(exe.parent()?.to_owned()));
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let cargo =
        env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|h| h.join(".cargo")));
    // A relative entry would run whatever the current folder happens to hold.
    beside
        .into_iter()
        .chain(path)
        .chain(cargo.map(|cargo| cargo.join("bin")))
        .filter(|dir| dir.is_absolute())
}
