//! A Llama model's `config.json` and tensors, as GGUF names them.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::gguf::Header;

const LAYER_NAMES: [(&str, &str); 9] = [
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

#[derive(Deserialize)]
pub struct Settings {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    pub num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    pub vocab_size: u32,
    pub bos_token_id: Option<u32>,
    /// One token, or a list.
    #[serde(default)]
    pub eos_token_id: Value,
}

#[derive(Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Rope {
    fn kind(&self) -> &str {
        self.rope_type.as_deref().or(self.older_type.as_deref()).unwrap_or("default")
    }
}

impl Settings {
    pub fn parse(config: Value) -> Result<Self> {
        const ADVICE: &str = "look for a GGUF of it with `crabtalk model search`";
        match config["model_type"].as_str().unwrap_or("unknown") {
            "llama" | "mistral" => {}
            other => bail!(
                "only Llama-family, SmolVLM and BERT safetensors can be converted, and this is a {other} model; {ADVICE}"
            ),
        }
        ensure!(
            config.get("quantization").or(config.get("quantization_config")).is_none(),
            "its weights are quantised for another runtime, such as MLX or GPTQ; {ADVICE}"
        );
        let settings: Self = serde_json::from_value(config)?;
        let rope = settings.rope().map_or("default", Rope::kind);
        ensure!(
            ["default", "linear", "llama3"].contains(&rope),
            "it uses {rope} RoPE scaling; {ADVICE}"
        );
        ensure!(
            settings.num_attention_heads > 0
                && settings.key_value_heads() > 0
                && (2..=4096).contains(&settings.head_size())
                && settings.vocab_size <= 1 << 22,
            "its config.json gives impossible sizes"
        );
        Ok(settings)
    }

    pub fn key_value_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    fn head_size(&self) -> u32 {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    fn rope(&self) -> Option<&Rope> {
        self.rope_scaling.as_ref().or(self.rope_parameters.as_ref())
    }

    fn rope_base(&self) -> f32 {
        self.rope_theta.or_else(|| self.rope()?.rope_theta).unwrap_or(10_000.0)
    }

    pub fn write(&self, header: &mut Header) {
        header.set("general.architecture", "llama");
        for (key, value) in [
            ("block_count", self.num_hidden_layers),
            ("context_length", self.max_position_embeddings),
            ("embedding_length", self.hidden_size),
            ("feed_forward_length", self.intermediate_size),
            ("vocab_size", self.vocab_size),
            ("attention.head_count", self.num_attention_heads),
            ("attention.head_count_kv", self.key_value_heads()),
            ("attention.key_length", self.head_size()),
            ("attention.value_length", self.head_size()),
            ("rope.dimension_count", self.head_size()),
        ] {
            header.set(&format!("llama.{key}"), value);
        }
        header.set("llama.attention.layer_norm_rms_epsilon", self.rms_norm_eps);
        header.set("llama.rope.freq_base", self.rope_base());
        if let Some(rope) = self.rope().filter(|rope| rope.kind() == "linear") {
            header.set("llama.rope.scaling.type", "linear");
            header.set("llama.rope.scaling.factor", rope.factor.unwrap_or(1.0));
        }
    }

    /// Llama 3 slows its long wavelengths by `factor`, keeps the short ones, and blends between.
    pub fn rope_divisors(&self) -> Option<Vec<f32>> {
        let rope = self.rope().filter(|rope| rope.kind() == "llama3")?;
        let (low, high) =
            (rope.low_freq_factor.unwrap_or(1.0), rope.high_freq_factor.unwrap_or(4.0));
        let trained = rope.original_max_position_embeddings.unwrap_or(8192.0);
        let divisor = |dimension: u32| {
            let wavelength =
                TAU * self.rope_base().powf(dimension as f32 / self.head_size() as f32);
            let kept = ((trained / wavelength - low) / (high - low)).clamp(0.0, 1.0);
            1.0 / (kept + (1.0 - kept) / rope.factor.unwrap_or(8.0))
        };
        Some((0..self.head_size()).step_by(2).map(divisor).collect())
    }
}

pub fn rename(name: &str) -> Result<String> {
    let in_layer = || {
        let (layer, part) =
            name.strip_prefix("model.layers.")?.strip_suffix(".weight")?.split_once('.')?;
        let (_, part) = LAYER_NAMES.iter().find(|(original, _)| *original == part)?;
        Some(format!("blk.{layer}.{part}.weight"))
    };
    match name {
        "model.embed_tokens.weight" => Ok("token_embd.weight".into()),
        "model.norm.weight" => Ok("output_norm.weight".into()),
        "lm_head.weight" => Ok("output.weight".into()),
        _ => in_layer().with_context(|| format!("it has a tensor that Llama does not: {name}")),
    }
}
