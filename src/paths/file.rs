//! Owner-only, crash-safe writes, and reading text however an editor saved it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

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
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Reads a file that a person may have saved: UTF-8 or UTF-16, with any line ending.
pub fn read_text(path: &Path) -> io::Result<String> {
    fs::read(path).and_then(|bytes| decode_text(&bytes)).map_err(|error| named(error, "read", path))
}

/// UTF-8, or UTF-16 with its byte order mark. The mark is dropped and every line ends in `\n`.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        let message = format!("line {line} is not UTF-8 text; save the file as UTF-8");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into_owned()
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}a\r\n茶\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in
            ["a\n茶\n".as_bytes(), "\u{feff}a\r\n茶\r\n".as_bytes(), "a\r茶\r".as_bytes(), &utf16]
        {
            assert_eq!(decode_text(saved).unwrap(), "a\n茶\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert!(
            decode_text(b"a\ncaf\xe9\n")
                .unwrap_err()
                .to_string()
                .starts_with("line 2 is not UTF-8")
        );
    }
}
