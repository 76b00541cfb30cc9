//! An agent's media, made to fit its model. One image that a provider refuses would otherwise be
//! sent again, and refused again, in every later turn.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::Cursor;
use std::sync::Arc;

use base64::prelude::*;
use image::codecs::jpeg::JpegEncoder;
use image::imageops::{self, FilterType};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, Rgba, RgbaImage,
};
use parking_lot::Mutex;

use super::{Dialect, Target, media};
use crate::chat::{Block, Content, Fault, Media, MediaSource, Request};

/// Base64 in one request. The smallest limit on a whole request is Gemini's 20 MB.
const MAX_MEDIA_BYTES: usize = 16 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;
const MAX_REMEMBERED_BYTES: usize = 2 * MAX_MEDIA_BYTES;
const JPEG_QUALITY: u8 = 85;

/// Remembers what it has scaled, since every call of a conversation carries the same images.
#[derive(Clone, Default)]
pub struct ImageFitter {
    hasher: RandomState,
    scaled: Arc<Mutex<VecDeque<(u64, Media)>>>,
}

impl ImageFitter {
    /// `request` with its images scaled to the target's limits, and a note in place of any media
    /// that it cannot take. Where there is too much, the newest stays.
    pub async fn fit<'a>(
        &self,
        request: &'a Request,
        target: &Target,
    ) -> Result<Cow<'a, Request>, Fault> {
        if !request.messages.iter().any(|message| has_media(&message.blocks)) {
            return Ok(Cow::Borrowed(request));
        }
        let (fitter, mut request, target) = (self.clone(), request.clone(), target.clone());
        let work = move || {
            let images = target.rules.max_images.unwrap_or(usize::MAX);
            let mut left = Allowance { images, bytes: MAX_MEDIA_BYTES };
            for message in request.messages.iter_mut().rev() {
                fitter.fit_blocks(&mut message.blocks, &target, &mut left);
            }
            Cow::Owned(request)
        };
        let failed = |error| Fault::invalid(format!("cannot prepare the images: {error}"));
        tokio::task::spawn_blocking(work).await.map_err(failed)
    }

    fn fit_blocks(&self, blocks: &mut [Block], target: &Target, left: &mut Allowance) {
        for block in blocks.iter_mut().rev() {
            match &mut block.content {
                Content::ToolResult(result) => self.fit_blocks(&mut result.content, target, left),
                Content::Media(item) => {
                    let name = item.name.clone().unwrap_or_else(|| item.mime.clone());
                    let fitted = self.fit_item(item, target, left);
                    let note = |why| Content::Text(format!("[{name} is not shown: {why}]"));
                    block.content = fitted.unwrap_or_else(note);
                }
                _ => {}
            }
        }
    }

    /// The error tells the model why it does not see the item.
    fn fit_item(
        &self,
        item: &Media,
        target: &Target,
        left: &mut Allowance,
    ) -> Result<Content, &'static str> {
        const UNSUPPORTED: &str = "this model cannot read that type of file";
        const FULL: &str = "the conversation holds more media than this model takes";
        let is_image = media::is_image(item);
        if is_image && !target.rules.images {
            return Err("this model cannot see images");
        }
        if is_image && left.images == 0 {
            return Err(FULL);
        }
        let (side, size) =
            (target.rules.max_image_side.unwrap_or(u32::MAX), target.rules.max_image_bytes);
        let scaled = if is_image { self.scaled(item, side, size)? } else { None };
        let content = media::fit(scaled.as_ref().unwrap_or(item), target).or(Err(UNSUPPORTED))?;
        if let Content::Media(item) = &content {
            let is_common =
                media::extension(item).is_some() && (is_image || item.mime == media::PDF);
            if !is_common && target.dialect != Dialect::Gemini {
                return Err(UNSUPPORTED);
            }
            left.bytes = left.bytes.checked_sub(length(item)).ok_or(FULL)?;
            left.images -= usize::from(is_image);
        }
        Ok(content)
    }

    /// The image within `side` pixels and `size` bytes, or `None` if it can go as it is.
    pub fn scaled(
        &self,
        item: &Media,
        side: u32,
        size: usize,
    ) -> Result<Option<Media>, &'static str> {
        const DAMAGED: &str = "the image is damaged, or too large to scale";
        let MediaSource::Base64(data) = &item.source else { return Ok(None) };
        let key = self.hasher.hash_one((data, side, size));
        if let Some((_, known)) = self.scaled.lock().iter().find(|(known, _)| *known == key) {
            return Ok(Some(Media { name: item.name.clone(), ..known.clone() }));
        }
        let bytes = BASE64_STANDARD.decode(data).or(Err(DAMAGED))?;
        let format = match image::guess_format(&bytes) {
            Ok(format) if format.reading_enabled() => format,
            _ if media::extension(item).is_some() => return Err(DAMAGED),
            _ => return Ok(None),
        };
        let reader = || ImageReader::with_format(Cursor::new(&bytes[..]), format);
        let (width, height) = reader().into_dimensions().or(Err(DAMAGED))?;
        let is_accepted = match format {
            // Gemini takes no GIF, and OpenAI no animated one.
            ImageFormat::Gif => false,
            ImageFormat::Png => checksums_hold(&bytes).is_some(),
            _ => true,
        };
        if width.max(height) <= side && bytes.len() <= size && is_accepted {
            return Ok(None);
        }
        let image = decode(reader()).or(Err(DAMAGED))?;
        let (format, bytes) = shrink(&image, format, side, size).or(Err(DAMAGED))?;
        let source = MediaSource::Base64(BASE64_STANDARD.encode(bytes));
        let scaled = Media { mime: format.to_mime_type().into(), source, name: item.name.clone() };
        let mut known = self.scaled.lock();
        known.push_back((key, scaled.clone()));
        while known.iter().map(|(_, item)| length(item)).sum::<usize>() > MAX_REMEMBERED_BYTES {
            known.pop_front();
        }
        Ok(Some(scaled))
    }
}

/// How much more media a request may hold.
struct Allowance {
    images: usize,
    bytes: usize,
}

fn has_media(blocks: &[Block]) -> bool {
    blocks.iter().any(|block| match &block.content {
        Content::ToolResult(result) => has_media(&result.content),
        content => matches!(content, Content::Media(_)),
    })
}

fn length(item: &Media) -> usize {
    let (MediaSource::Base64(text) | MediaSource::Url(text)) = &item.source;
    text.len()
}

/// Viewers skip a PNG's damaged metadata, but a strict decoder refuses the whole image for it.
fn checksums_hold(png: &[u8]) -> Option<()> {
    let mut rest = png.get(8..)?;
    loop {
        let (length, tail) = rest.split_first_chunk()?;
        let length = (u32::from_be_bytes(*length) as usize).checked_add(4)?;
        let (chunk, tail) = tail.split_at_checked(length)?;
        let (checksum, tail) = tail.split_first_chunk()?;
        (crc32fast::hash(chunk) == u32::from_be_bytes(*checksum)).then_some(())?;
        if chunk.starts_with(b"IEND") {
            return Some(());
        }
        rest = tail;
    }
}

/// Turns a photo upright, since the tag that says how is not written back.
pub fn decode(reader: ImageReader<Cursor<&[u8]>>) -> ImageResult<DynamicImage> {
    let mut decoder = reader.into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// A drawing stays lossless if that fits in `size` bytes. Otherwise it is a JPEG, and then smaller.
fn shrink(
    image: &DynamicImage,
    original: ImageFormat,
    side: u32,
    size: usize,
) -> ImageResult<(ImageFormat, Vec<u8>)> {
    let longest = image.width().max(image.height());
    let (mut side, mut lossless) = (side.min(longest), original != ImageFormat::Jpeg);
    loop {
        let scaled = (side < longest).then(|| image.resize(side, side, FilterType::Triangle));
        let (scaled, mut bytes) = (scaled.as_ref().unwrap_or(image), Vec::new());
        if std::mem::take(&mut lossless) {
            scaled.write_to(Cursor::new(&mut bytes), ImageFormat::Png)?;
            if bytes.len() <= size {
                return Ok((ImageFormat::Png, bytes));
            }
            bytes.clear();
        }
        let encoder = JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY);
        on_white(scaled).write_with_encoder(encoder)?;
        if bytes.len() <= size || side < 8 {
            return Ok((ImageFormat::Jpeg, bytes));
        }
        side = side / 4 * 3;
    }
}

/// JPEG has no transparency, and dark text on none would vanish.
fn on_white(image: &DynamicImage) -> DynamicImage {
    if !image.color().has_alpha() {
        return image.to_rgb8().into();
    }
    let mut page = RgbaImage::from_pixel(image.width(), image.height(), Rgba([255; 4]));
    imageops::overlay(&mut page, &image.to_rgba8(), 0, 0);
    DynamicImage::from(page).into_rgb8().into()
}
