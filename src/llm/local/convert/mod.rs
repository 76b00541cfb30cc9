//! Converts Llama-family, SmolVLM and BERT safetensors to Q8_0 GGUF.

mod bert;
mod gguf;
mod settings;
mod tensor;
mod vision;
mod vocabulary;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use llama_cpp_sys_2 as sys;
use memmap2::Mmap;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::gguf::Header;
use self::settings::Settings;
use self::tensor::Tensor;
use self::vocabulary::Tokenizer;
use super::engine::check_cpu;

const MODEL: &str = "model-Q8_0.gguf";
const PROJECTOR: &str = "mmproj-Q8_0.gguf";

/// The names of the files that a conversion has written.
pub struct Converted {
    pub model: &'static str,
    pub projector: Option<&'static str>,
}

enum Family {
    Llama(Box<Settings>, Option<vision::Settings>),
    Bert(bert::Settings),
}

/// A GGUF file that is yet to be written.
struct Draft<'a> {
    file: &'static str,
    header: Header,
    tensors: Vec<Tensor<'a>>,
}

impl Family {
    fn read(folder: &Path) -> Result<Self> {
        let config: Value = read_json(folder, "config.json")?;
        Ok(match config["model_type"].as_str() {
            Some("bert") => Self::Bert(bert::Settings::parse(config)?),
            Some("idefics3") => {
                let text = Settings::parse(config["text_config"].clone())?;
                Self::Llama(Box::new(text), Some(vision::Settings::parse(config)?))
            }
            _ => Self::Llama(Box::new(Settings::parse(config)?), None),
        })
    }
}

/// Whether the model whose `config.json` is in `folder` can be converted and run.
pub fn check(folder: &Path) -> Result<()> {
    check_cpu()?;
    Family::read(folder).map(drop)
}

/// Converts `files` in `folder`.
pub fn convert(
    folder: &Path,
    files: &[String],
    name: &str,
    progress: &dyn Fn(u64, u64),
) -> Result<Converted> {
    let has = |file: &str| files.iter().any(|name| name == file);
    let optional = |file| if has(file) { read_json(folder, file) } else { Ok(Value::Null) };
    let shards = files.iter().filter(|file| file.ends_with(".safetensors"));
    // SAFETY: the folder is locked, so nothing of ours changes the files while they are mapped.
    let maps = shards.map(|file| unsafe { Mmap::map(&File::open(folder.join(file))?) });
    let maps = maps.collect::<Result<Vec<_>, _>>()?;
    let mut originals = Vec::new();
    for map in &maps {
        originals
            .extend(SafeTensors::deserialize(map).context("its weights are damaged")?.tensors());
    }

    // The bytes of the one tensor that is computed here, in either family.
    let computed: Vec<u8>;
    let (mut model, mut projector) = (Draft::new(MODEL, name), Draft::new(PROJECTOR, name));
    match Family::read(folder)? {
        Family::Bert(settings) => {
            let tokenizer = read_json(folder, "tokenizer.json")?;
            settings.write(&mut model.header, &tokenizer, &optional("1_Pooling-config.json")?)?;
            for (name, view) in originals {
                let renamed = settings.rename(&name)?;
                model
                    .tensors
                    .extend(renamed.map(|name| Tensor::new(name, view, None)).transpose()?);
            }
            if settings.ranks() {
                let shape;
                (shape, computed) = bert::tokens_of_both_segments(&mut model.tensors)?;
                let view = TensorView::new(Dtype::F32, shape, &computed)?;
                model.tensors.push(Tensor::new(bert::TOKENS.into(), view, None)?);
            }
        }
        Family::Llama(settings, vision) => {
            let tokenizer: Tokenizer = read_json(folder, "tokenizer.json")?;
            let template = "chat_template.jinja";
            let template = has(template).then(|| fs::read_to_string(folder.join(template)));
            let (options, template) = (optional("tokenizer_config.json")?, template.transpose()?);
            settings.write(&mut model.header);
            tokenizer.write(&mut model.header, &settings, &options, template.as_deref())?;
            if let Some(vision) = &vision {
                vision.write(&mut projector.header, &optional("preprocessor_config.json")?)?;
            }
            for (name, view) in originals {
                if let Some(name) = vision.as_ref().and_then(|_| vision::rename(&name)) {
                    projector.tensors.push(Tensor::new(name, view, None)?);
                } else if !name.ends_with("rotary_emb.inv_freq") {
                    let name = settings::rename(&name.replace("model.text_model.", "model."))?;
                    model.tensors.push(Tensor::new(name, view, Some(&settings))?);
                }
            }
            if let Some(divisors) = settings.rope_divisors() {
                computed = divisors.iter().flat_map(|divisor| divisor.to_le_bytes()).collect();
                let view = TensorView::new(Dtype::F32, vec![divisors.len()], &computed)?;
                model.tensors.push(Tensor::new("rope_freqs.weight".into(), view, None)?);
            }
        }
    }

    let sees = !projector.tensors.is_empty();
    let inputs = model.tensors.iter().chain(&projector.tensors);
    let (total, mut done) = (inputs.map(|tensor| tensor.view.data().len() as u64).sum(), 0);
    for draft in [model].into_iter().chain(sees.then_some(projector)) {
        let path = folder.join(draft.file);
        let written = draft.write(&path, |bytes| {
            done += bytes;
            progress(done, total);
        });
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Converted { model: MODEL, projector: sees.then_some(PROJECTOR) })
}

impl Draft<'_> {
    fn new(file: &'static str, name: &str) -> Self {
        let mut header = Header::default();
        header.set("general.name", name);
        // C's enums are signed on Windows and unsigned elsewhere, but the field has one type.
        header.set("general.file_type", i64::from(sys::LLAMA_FTYPE_MOSTLY_Q8_0) as u32);
        header.set("general.quantization_version", 2_u32);
        Self { file, header, tensors: Vec::new() }
    }

    fn write(mut self, path: &Path, mut on_read: impl FnMut(u64)) -> Result<()> {
        self.tensors.sort_by(|a, b| a.name.cmp(&b.name));
        for tensor in &self.tensors {
            self.header.tensor(&tensor.name, tensor.view.shape(), tensor.kind(), tensor.bytes());
        }
        let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
        out.write_all(&self.header.into_bytes())?;
        for tensor in &self.tensors {
            tensor.write(&mut out)?;
            on_read(tensor.view.data().len() as u64);
        }
        Ok(out.into_inner()?.sync_all()?)
    }
}

fn read_json<T: DeserializeOwned>(folder: &Path, file: &str) -> Result<T> {
    serde_json::from_slice(&fs::read(folder.join(file))?)
        .with_context(|| format!("cannot read its {file}"))
}
