//! One memory and the file that holds it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use crate::frontmatter::{self, Document};
use crate::search::excerpt;
use crate::{paths, terminal};

const NAME_BYTES: usize = 200;
const DESCRIPTION_BYTES: usize = 1_000;
/// The most that is saved in one entry, and that is indexed of a longer one written by hand.
const CONTENT_BYTES: usize = 256_000;
/// Leaves room for a counter and the extension within any file system's limit on a name.
const STEM_BYTES: usize = 120;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub name: String,
    pub description: String,
    pub content: String,
    /// Empty until the entry is saved.
    pub path: PathBuf,
    /// When its file was last written.
    pub modified: Option<Timestamp>,
    /// The guest who saved it for everyone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Entry {
    pub(super) fn new(name: &str, description: &str, content: &str) -> Result<Self> {
        let name = &name.trim().replace('\u{a0}', " ");
        ensure!(!name.is_empty(), "a memory needs a name");
        ensure!(
            !name.contains(char::is_control) && *name == terminal::clean(name),
            "the name of a memory must be one line of text"
        );
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(!description.is_empty() || !content.trim().is_empty(), "`{name}` has no content");
        for (part, length, limit) in [
            ("name", name.len(), NAME_BYTES),
            ("description", description.len(), DESCRIPTION_BYTES),
            ("content", content.len(), CONTENT_BYTES),
        ] {
            ensure!(length <= limit, "the {part} is {length} bytes and the limit is {limit}");
        }
        Ok(Self { name: name.into(), description, content: content.into(), ..Self::default() })
    }

    /// A file without a header is an entry too, named after the file.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_as_of(path, path.metadata().and_then(|it| it.modified()).ok())
    }

    /// For a caller that knows when the file was `modified`.
    pub(super) fn read_as_of(path: &Path, modified: Option<SystemTime>) -> Result<Self> {
        let text = paths::read_text(path)?;
        let document = Document::parse(&text).ok();
        let field = |key| document.as_ref()?.text(key);
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name: field("name").unwrap_or_else(stem),
            description: field("description").unwrap_or_default(),
            content: document.as_ref().map_or(text.trim(), |document| document.body).to_owned(),
            path: path.to_owned(),
            modified: modified.and_then(|it| it.try_into().ok()),
            by: field("by"),
        })
    }

    pub(super) fn file_text(&self) -> String {
        let mut fields = vec![("name", &*self.name), ("description", &*self.description)];
        fields.extend(self.by.as_deref().map(|guest| ("by", guest)));
        frontmatter::render(&fields, &self.content)
    }

    /// File names for this entry in order of preference, since `C++` and `C#` share a slug.
    pub(super) fn file_names(&self) -> impl Iterator<Item = String> {
        let mut stem = paths::slug(&self.name).to_lowercase();
        stem.truncate(stem.floor_char_boundary(STEM_BYTES));
        if stem.is_empty() {
            stem += "entry";
        }
        (1..).map(move |n| if n == 1 { format!("{stem}.md") } else { format!("{stem}-{n}.md") })
    }

    /// The name and the description count twice.
    pub(super) fn search_text(&self) -> String {
        let heading = format!("{}\n{}\n", self.name, self.description);
        heading.repeat(2) + &excerpt(&self.content, CONTENT_BYTES)
    }

    /// What is embedded.
    pub(super) fn prose(&self) -> String {
        let parts = [&self.name, &self.description, &excerpt(&self.content, CONTENT_BYTES)];
        parts.into_iter().filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join("\n")
    }

    pub fn date(&self) -> Option<jiff::civil::Date> {
        self.modified.map(|time| TimeZone::system().to_datetime(time).date())
    }

    /// With `note` after its name, and at most `bytes` of its content.
    pub fn quote(&self, note: &str, bytes: usize) -> String {
        let description = excerpt(&self.description, DESCRIPTION_BYTES);
        let parts = [format!("## {}{note}", self.name), description, excerpt(&self.content, bytes)];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

/// Names are the same if they differ only in case, spacing or Unicode form.
pub(super) fn fold(name: &str) -> String {
    let plain: String = name.nfkc().collect();
    plain.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}
