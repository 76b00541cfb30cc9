//! Reads the settings at the start of a GGUF file. llama.cpp's reader can abort on a damaged one.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

/// For all the keys and strings that are kept. The longest chat templates take under 100 KB.
const MAX_TEXT: u64 = 16 << 20;
const MAX_FIELDS: u64 = 10_000;
const GAP_MARKS: [&str; 5] =
    ["<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "▁<SUF>"];
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub struct Header {
    /// A list, such as the vocabulary, stands as null.
    pub fields: Map<String, Value>,
    pub parameters: u64,
    /// Whether its vocabulary has a mark for the text after a gap.
    pub fills_gaps: bool,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            Reader { file: BufReader::new(File::open(path)?), room: MAX_TEXT, fills_gaps: false }
                .header()
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

pub fn check_magic(path: &Path) -> Result<()> {
    let mut magic = Vec::new();
    File::open(path)
        .and_then(|file| file.take(4).read_to_end(&mut magic))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(magic == b"GGUF", "{} is not a GGUF file", path.display());
    Ok(())
}

struct Reader {
    file: BufReader<File>,
    room: u64,
    fills_gaps: bool,
}

impl Reader {
    fn header(&mut self) -> Result<Header> {
        ensure!(&self.bytes()? == b"GGUF", "it is not a GGUF file");
        ensure!(matches!(self.u32()?, 2 | 3), "it is in an unknown version of GGUF");
        let (tensors, count) = (self.u64()?, self.u64()?);
        ensure!(count <= MAX_FIELDS, "it has over {MAX_FIELDS} settings");
        let fields = (0..count).map(|_| Ok((self.string()?, self.value()?)));
        let fields = fields.collect::<Result<_>>()?;
        let mut parameters = 0_u64;
        for _ in 0..tensors {
            ensure!(!self.string()?.is_empty(), "a tensor has no name");
            let mut weights = 1_u64;
            for _ in 0..self.u32()? {
                weights = weights.saturating_mul(self.u64()?);
            }
            parameters = parameters.saturating_add(weights);
            let _type_and_offset: [u8; 12] = self.bytes()?;
        }
        Ok(Header { fields, parameters, fills_gaps: self.fills_gaps })
    }

    fn value(&mut self) -> Result<Value> {
        Ok(match self.u32()? {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            STRING => self.string()?.into(),
            ARRAY => self.skip_list().map(|()| Value::Null)?,
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            other => bail!("a setting has the unknown type {other}"),
        })
    }

    fn skip_list(&mut self) -> Result<()> {
        let (kind, count) = (self.u32()?, self.u64()?);
        let width = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            STRING => return (0..count).try_for_each(|_| self.skip_word()),
            other => bail!("a list has the unknown type {other}"),
        };
        self.skip(count.saturating_mul(width))
    }

    fn skip_word(&mut self) -> Result<()> {
        let (length, mut buffer) = (self.u64()?, [0; 24]);
        let Some(word) = buffer.get_mut(..length as usize) else { return self.skip(length) };
        self.file.read_exact(word)?;
        self.fills_gaps |= GAP_MARKS.iter().any(|mark| mark.as_bytes() == word);
        Ok(())
    }

    fn skip(&mut self, bytes: u64) -> Result<()> {
        Ok(self.file.seek_relative(bytes.try_into()?)?)
    }

    fn string(&mut self) -> Result<String> {
        let length = self.u64()?;
        self.room = self.room.checked_sub(length).context("its settings are too long")?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
