//! Pictures, through a model's vision projector.
//!
//! In a prompt's tokens, a picture's places hold negative numbers made from its checksum. So the cache
//! finds a picture that it has read before just as it finds text.

use std::io::Cursor;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageReader, Rgba, RgbaImage};
use llama_cpp_2::DecodeError;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::mtmd::{
    MtmdBitmap, MtmdContext, MtmdContextParams, MtmdEvalError, MtmdInputChunks, MtmdInputText,
    mtmd_default_marker,
};
use llama_cpp_2::token::LlamaToken;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::backend::explain;
use crate::chat::{Fault, Media, MediaSource};
use crate::llm::dialect::decode_image;

/// For a model that takes pictures of any size.
pub const MAX_PICTURE_TOKENS: u32 = 1024;
/// In pixels. Some preprocessors abort on a picture that is smaller than one of their patches.
const MIN_SIDE: u32 = 64;
const MAX_SIDE: u32 = 2048;

pub struct Vision {
    /// The lock also keeps all but one picture from being in memory as pixels.
    projector: Mutex<MtmdContext>,
    /// Whether a picture's tokens attend to each other, and so must be read in one step.
    pub reads_at_once: bool,
}

pub struct Picture {
    pub places: Range<usize>,
    /// The cache cells that it takes beyond its places, in a model whose positions have two dimensions.
    pub extra_cells: usize,
    file: Vec<u8>,
}

impl Vision {
    pub fn load(path: &Path, model: &LlamaModel, threads: u32, use_gpu: bool) -> Result<Self> {
        let params = MtmdContextParams {
            use_gpu,
            print_timings: false,
            n_threads: threads as i32,
            image_max_tokens: MAX_PICTURE_TOKENS as i32,
            ..MtmdContextParams::default()
        };
        let path = path.to_str().context("its projector's path is not UTF-8")?;
        let projector = MtmdContext::init_from_file(path, model, &params)
            .map_err(explain)
            .context("its vision projector does not load")?;
        Ok(Self { reads_at_once: projector.decode_use_non_causal(), projector: projector.into() })
    }

    /// Adds the picture's places to `tokens`.
    pub fn place(&self, media: Media, tokens: &mut Vec<LlamaToken>) -> Result<Picture, Fault> {
        let MediaSource::Base64(data) = media.source else {
            return Err(Fault::invalid(
                "a local model fetches no address; send the picture itself",
            ));
        };
        let unreadable = |error| Fault::invalid(format!("a picture cannot be read: {error}"));
        let file =
            BASE64_STANDARD.decode(data).map_err(|_| unreadable(anyhow!("it is not base64")))?;
        let chunks = chunks(&self.projector.lock(), &file).map_err(unreadable)?;
        let places = tokens.len()..tokens.len() + chunks.total_positions().max(1) as usize;
        let sum = digest(&SHA256, &file);
        let words = sum.as_ref().as_chunks().0.iter().map(|word| i32::from_le_bytes(*word));
        tokens.extend(words.map(|word| LlamaToken(word | i32::MIN)).cycle().take(places.len()));
        Ok(Picture {
            extra_cells: chunks.total_tokens().saturating_sub(places.len()),
            places,
            file,
        })
    }

    /// Reads the picture into the sequence `slot`. It may have read a part when it fails.
    pub fn read(&self, picture: &Picture, context: &mut LlamaContext, slot: usize) -> Result<()> {
        let mut projector = self.projector.lock();
        let (start, step) = (picture.places.start as i32, context.n_batch() as i32);
        let chunks = chunks(&projector, &picture.file)?;
        match chunks.eval_chunks(&mut projector, context, start, slot as i32, step, false) {
            Ok(_) => Ok(()),
            Err(MtmdEvalError::EvalFailure(1)) => Err(DecodeError::NoKvCacheSlot.into()),
            Err(error) => Err(explain(error)),
        }
    }
}

fn chunks(projector: &MtmdContext, file: &[u8]) -> Result<MtmdInputChunks> {
    let mut image = decode_image(ImageReader::new(Cursor::new(file)).with_guessed_format()?)?;
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.resize(MAX_SIDE, MAX_SIDE, FilterType::Triangle);
    }
    // What is transparent is shown on white, as on a page.
    let (width, height) = (image.width().max(MIN_SIDE), image.height().max(MIN_SIDE));
    let mut page = RgbaImage::from_pixel(width, height, Rgba([255; 4]));
    imageops::overlay(&mut page, &image.into_rgba8(), 0, 0);
    let pixels = DynamicImage::from(page).into_rgb8();
    let bitmap = MtmdBitmap::from_image_data(width, height, &pixels)?;
    let text = mtmd_default_marker().to_owned();
    let marker = MtmdInputText { text, add_special: false, parse_special: true };
    projector.tokenize(marker, &[&bitmap]).map_err(explain)
}
