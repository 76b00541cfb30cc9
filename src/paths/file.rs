//! Owner-only, crash-safe writes, and reading text however an editor saved it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use crate::text;

/// Replaces a file whole or not at all. A symbolic link is followed, so dotfile set-ups survive.
pub fn write_atomic(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    replace_with(path, |draft| draft.write_all(bytes.as_ref()))
}

pub fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let dir = target.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_private_dir(dir)?;
    let write = || {
        let mut draft = tempfile::Builder::new().prefix(".draft-").tempfile_in(dir)?;
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        sync_dir(dir)
    };
    write().map_err(|error| named(error, "write", path))
}

/// Makes a new or renamed entry of the folder survive a power cut.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}

pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).map_err(|error| named(error, "create", dir))
}

/// Options under which a new file is readable by its owner alone.
pub fn private_options() -> OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut, reason = "only Unix has modes"))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Reads a file that a person may have saved: UTF-8 or UTF-16, with any line ending.
pub fn read_text(path: &Path) -> io::Result<String> {
    fs::read(path)
        .and_then(|bytes| text::decode(&bytes))
        .map_err(|error| named(error, "read", path))
}

/// The media type of an image or a PDF that a model can be shown.
pub(crate) fn shown_media(bytes: &[u8]) -> Option<&'static str> {
    if bytes.starts_with(b"%PDF-") {
        return Some("application/pdf");
    }
    // A signature can be as short as `GIF`, so it does not overrule text.
    let is_binary = bytes.contains(&0) || str::from_utf8(bytes).is_err();
    let found = infer::get(bytes).filter(|_| is_binary)?.mime_type();
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]
        .contains(&found)
        .then_some(found)
}

fn named(error: io::Error, verb: &str, path: &Path) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

/// The bytes that can still be written to the disk that holds `path`, where that is known.
pub fn free_space(path: &Path) -> u64 {
    #[cfg(unix)]
    if let Ok(disk) = rustix::fs::statvfs(path) {
        return disk.f_bavail.saturating_mul(disk.f_frsize);
    }
    let _ = path;
    u64::MAX
}
