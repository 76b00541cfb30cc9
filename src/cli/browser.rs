//! Opens a page in the user's browser.

use std::path::Path;
use std::process::Command;

use crate::config::Env;
use crate::spawn;

/// Starts a browser, and says whether it did. An address can come from a server, so nothing but a
/// web page is opened.
pub fn open(env: &Env, page: &str) -> bool {
    (page.starts_with("https://") || page.starts_with("http://")) && start(env, page)
}

/// The same for a page that we wrote.
pub fn open_file(env: &Env, file: &Path) -> bool {
    url::Url::from_file_path(file).is_ok_and(|page| start(env, page.as_str()))
}

fn start(env: &Env, page: &str) -> bool {
    let has_display = env.get("DISPLAY").or(env.get("WAYLAND_DISPLAY")).is_some();
    let opener = match env.get("BROWSER") {
        Some(browser) => browser,
        None if cfg!(target_os = "macos") => "open",
        None if cfg!(windows) => "rundll32 url.dll,FileProtocolHandler",
        None if has_display => "xdg-open",
        None => return false,
    };
    let words = shlex::split(opener).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else { return false };
    let mut command = Command::new(program);
    command.args(arguments).arg(page);
    command.stdin(spawn::no_input()).stdout(spawn::no_output()).stderr(spawn::no_output());
    command.spawn().is_ok()
}
