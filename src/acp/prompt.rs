//! The blocks of an editor's prompt, as a message's text and attachments. This blocks.

use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource as Resource};
use anyhow::Result;
use base64::Engine;
use url::Url;

use super::editor::invalid;
use crate::protocol::wire::Attachment;
use crate::{document, paths, text};

/// Linked files beyond this, all together, are only named. The agent can read a part of them.
const LINKED_BYTES: u64 = 4 << 20;
const LINKED_TEXT_BYTES: usize = 256 << 10;

pub fn read(blocks: Vec<ContentBlock>, cwd: &Path) -> Result<(String, Vec<Attachment>)> {
    let (mut words, mut files) = (String::new(), Vec::<Attachment>::new());
    let (mut room, mut after_text) = (LINKED_BYTES, false);
    for block in blocks {
        let follows_text =
            std::mem::replace(&mut after_text, matches!(block, ContentBlock::Text(_)));
        let (uri, data) = match block {
            ContentBlock::Text(block) => {
                let is_apart = words.is_empty() || words.ends_with(char::is_whitespace);
                words.extend((follows_text && !is_apart).then_some('\n'));
                words.push_str(&block.text);
                continue;
            }
            ContentBlock::Image(image) => {
                let name = image.uri.map_or("image".to_owned(), |uri| name_of(&uri, cwd));
                files.push(Attachment { name, mime: image.mime_type, data: decode(&image.data)? });
                continue;
            }
            ContentBlock::ResourceLink(link) => {
                let data = path_of(&link.uri).and_then(|path| linked(&path, &mut room));
                (link.uri, data)
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                Resource::TextResourceContents(it) => (it.uri, Some(it.text.into_bytes())),
                Resource::BlobResourceContents(it) => (it.uri, Some(decode(&it.blob)?)),
                _ => return Err(invalid("an attached resource must be text or a blob")),
            },
            _ => return Err(invalid("a prompt can hold text, images and files")),
        };
        let name = name_of(&uri, cwd);
        words.extend((!words.is_empty() && !words.ends_with(char::is_whitespace)).then_some(' '));
        words.extend(["@", &name]);
        if let Some(data) = data.filter(|_| files.iter().all(|file| file.name != name)) {
            files.push(Attachment { name, mime: String::new(), data });
        }
    }
    Ok((words, files))
}

fn decode(base64: &str) -> Result<Vec<u8>> {
    let decoded = base64::engine::general_purpose::STANDARD.decode(base64);
    decoded.map_err(|error| invalid(format!("an attachment is not valid base64: {error}")))
}

fn path_of(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// A file's path, short if it is in the project, with the lines that were selected.
fn name_of(uri: &str, cwd: &Path) -> String {
    let Some(path) = path_of(uri) else { return uri.to_owned() };
    let inside = path.strip_prefix(cwd).ok().filter(|inside| !inside.as_os_str().is_empty());
    let lines = uri.find('#').and_then(|at| uri.get(at..)).unwrap_or_default();
    format!("{}{lines}", inside.unwrap_or(&path).display())
}

/// A file's bytes, if it is of a kind and a size to be attached.
fn linked(path: &Path, room: &mut u64) -> Option<Vec<u8>> {
    let size = path.metadata().ok().filter(|file| file.is_file() && file.len() <= *room)?.len();
    let data = std::fs::read(path).ok()?;
    let can_attach = paths::shown_media(&data).is_some()
        || document::Kind::of(&path.to_string_lossy(), &data).is_some()
        || (data.len() <= LINKED_TEXT_BYTES
            && text::decode(&data).is_ok_and(|text| !text.contains('\0')));
    *room -= if can_attach { size } else { 0 };
    can_attach.then_some(data)
}
