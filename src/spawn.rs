//! What starting a child process needs, also in a chroot that has neither `/proc` nor `/dev`.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};

/// This program's file.
pub fn own_path() -> Result<PathBuf> {
    let found = std::env::current_exe();
    #[cfg(target_os = "linux")]
    let found = found.or_else(|_| executed_as().canonicalize());
    found.context("cannot find this program's own path")
}

/// What runs this very build again, even after an upgrade has replaced its file.
pub fn own_build() -> Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.into()) } else { own_path() }
}

/// The path that was given to `execve`.
#[cfg(target_os = "linux")]
fn executed_as() -> &'static Path {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the kernel always sets this entry, to a C string that lasts as long as the process.
    let path = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

/// An input that has already ended.
pub fn no_input() -> Stdio {
    if has_null_device() {
        return Stdio::null();
    }
    std::io::pipe().map_or_else(|_| Stdio::null(), |(reader, _writer)| reader.into())
}

/// An output that is thrown away, or else goes where this process's own does.
pub fn no_output() -> Stdio {
    if has_null_device() { Stdio::null() } else { Stdio::inherit() }
}

fn has_null_device() -> bool {
    cfg!(windows) || Path::new("/dev/null").exists()
}
