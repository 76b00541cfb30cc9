//! SmolVLM's image encoder and its connector to the text model, as a vision projector names them.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::gguf::Header;

const NAMES: [(&str, &str); 4] = [
    ("vision_model.embeddings.patch_embedding", "v.patch_embd"),
    ("vision_model.embeddings.position_embedding", "v.position_embd"),
    ("vision_model.post_layernorm", "v.post_ln"),
    ("connector.modality_projection.proj", "mm.model.fc"),
];
const LAYER_NAMES: [(&str, &str); 8] = [
    ("layer_norm1", "ln1"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.out_proj", "attn_out"),
    ("layer_norm2", "ln2"),
    ("mlp.fc1", "ffn_up"),
    ("mlp.fc2", "ffn_down"),
];

#[derive(Deserialize)]
pub struct Settings {
    vision_config: Encoder,
    text_config: Text,
    scale_factor: u32,
}

#[derive(Deserialize)]
struct Encoder {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    image_size: u32,
    patch_size: u32,
    layer_norm_eps: f32,
    hidden_act: String,
}

#[derive(Deserialize)]
struct Text {
    hidden_size: u32,
}

#[derive(Deserialize)]
struct Colours {
    image_mean: [f32; 3],
    image_std: [f32; 3],
}

impl Settings {
    pub fn parse(config: Value) -> Result<Self> {
        const ADVICE: &str = "its image encoder is unusual; look for a GGUF of it";
        let settings: Self = serde_json::from_value(config).context(ADVICE)?;
        ensure!(settings.vision_config.hidden_act == "gelu_pytorch_tanh", ADVICE);
        Ok(settings)
    }

    /// The preprocessor's longest edge is left out, so that a small picture is not enlarged into
    /// seventeen tiles.
    pub fn write(&self, header: &mut Header, preprocessor: &Value) -> Result<()> {
        let colours = Colours::deserialize(preprocessor)
            .context("cannot read its preprocessor_config.json")?;
        let encoder = &self.vision_config;
        header.set("general.architecture", "clip");
        header.set("clip.projector_type", "idefics3");
        header.set("clip.has_vision_encoder", true);
        header.set("clip.use_gelu", true);
        for (key, value) in [
            ("block_count", encoder.num_hidden_layers),
            ("embedding_length", encoder.hidden_size),
            ("feed_forward_length", encoder.intermediate_size),
            ("attention.head_count", encoder.num_attention_heads),
            ("image_size", encoder.image_size),
            ("patch_size", encoder.patch_size),
            ("projection_dim", self.text_config.hidden_size),
            ("projector.scale_factor", self.scale_factor),
        ] {
            header.set(&format!("clip.vision.{key}"), value);
        }
        header.set("clip.vision.attention.layer_norm_epsilon", encoder.layer_norm_eps);
        header.set("clip.vision.image_mean", colours.image_mean.to_vec());
        header.set("clip.vision.image_std", colours.image_std.to_vec());
        Ok(())
    }
}

/// `None` for a tensor of the text model.
pub fn rename(name: &str) -> Option<String> {
    let find = |names: &[(&str, &'static str)], part: &str| {
        names.iter().find(|(original, _)| *original == part).map(|(_, renamed)| *renamed)
    };
    let (stem, kind) = name.strip_prefix("model.")?.rsplit_once('.')?;
    match stem.strip_prefix("vision_model.encoder.layers.").and_then(|rest| rest.split_once('.')) {
        Some((layer, part)) => Some(format!("v.blk.{layer}.{}.{kind}", find(&LAYER_NAMES, part)?)),
        None => Some(format!("{}.{kind}", find(&NAMES, stem)?)),
    }
}
