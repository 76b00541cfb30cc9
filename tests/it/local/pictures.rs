//! A vision model, converted from its safetensors, looks at pictures.

use std::io::Cursor;

use base64::prelude::*;
use image::{ImageFormat, Rgba, RgbaImage};
use serde_json::{Value, json};

use super::models::{SETTINGS, VISION, VISION_LIBRARY, asking, complete, gateway, home_with, text};
use crate::gateway::server::{CHAT, Gateway};
use crate::support::assert_contains;

/// A disc on nothing.
fn disc(colour: [u8; 4]) -> String {
    let is_inside = |x: u32, y: u32| x.abs_diff(100).pow(2) + y.abs_diff(100).pow(2) < 80 * 80;
    let image =
        RgbaImage::from_fn(200, 200, |x, y| Rgba(if is_inside(x, y) { colour } else { [0; 4] }));
    let mut file = Vec::new();
    image.write_to(&mut Cursor::new(&mut file), ImageFormat::Png).unwrap();
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(file))
}

fn showing(url: &str, question: &str) -> Value {
    let picture = json!({ "type": "image_url", "image_url": { "url": url } });
    let content = json!([picture, { "type": "text", "text": question }]);
    asking("", json!({ "model": VISION, "messages": [{ "role": "user", "content": content }] }))
}

#[test]
fn each_picture_is_seen_for_what_it_is_and_read_only_once() {
    let gateway = Gateway::start_in(home_with(&VISION_LIBRARY), SETTINGS);
    let ask = |colour, question| {
        let answer = complete(&gateway, showing(&disc(colour), question));
        let cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64();
        (text(&answer).to_lowercase(), cached.unwrap_or(0))
    };
    let (red, blue) = ([255, 0, 0, 255], [0, 0, 255, 255]);
    assert_contains(ask(red, "What color is the circle?").0, "red");
    let (answer, cached) = ask(blue, "What color is the circle?");
    assert!(answer.contains("blue") && cached < 64, "{answer} {cached}");
    let (answer, cached) = ask(red, "What shape is this? \u{FDD1}<image>");
    assert!(answer.contains("circle") && cached >= 64, "{answer} {cached}");

    let refusal = |url| gateway.post(CHAT, showing(url, "What is it?")).error(400);
    assert_contains(refusal("data:image/png;base64,iVBORw0KGgo="), "a picture cannot be read");
    assert_contains(refusal("http://127.0.0.1:9/a.png"), "fetches no address");
}

#[test]
fn a_model_without_a_projector_refuses_a_picture() {
    let mut request = showing(&disc([0; 4]), "What is it?");
    request["model"] = super::models::MODEL.into();
    assert_contains(gateway("").post(CHAT, request).error(400), "reads text only");
}
