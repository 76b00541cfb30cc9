//! Conversion of the kinds of safetensors that the real test model is not.

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};

use super::hub::{Files, REPOSITORY, hub, user_of};
use super::models::{SETTINGS, asking, complete, fitting, text};
use crate::gateway::server::{CHAT, Gateway};
use crate::support::assert_contains;

const WIDTH: usize = 64;
const TOKENS: usize = 288;

/// Every byte is the same, which makes a small number in each of the float types.
fn shard(dtype: Dtype, shapes: &[(&str, &[usize])]) -> Vec<u8> {
    let bytes = vec![0x2c; TOKENS * WIDTH * 4];
    let views = shapes.iter().map(|(name, shape)| {
        let length = shape.iter().product::<usize>() * dtype.bitsize() / 8;
        (
            format!("{name}.weight"),
            TensorView::new(dtype, shape.to_vec(), &bytes[..length]).unwrap(),
        )
    });
    safetensors::serialize(views, None).unwrap()
}

/// A one-layer Llama in two shards, with a SentencePiece vocabulary and Llama 3's RoPE.
fn repository(model_type: &str) -> Files {
    let config = json!({
        "model_type": model_type, "hidden_size": WIDTH, "intermediate_size": 48, "num_hidden_layers": 1,
        "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5, "vocab_size": TOKENS, "bos_token_id": 1, "eos_token_id": [2],
        "rope_scaling": { "rope_type": "llama3", "factor": 32.0 },
    });
    let special = ["<unk>", "<s>", "</s>"];
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let pieces = special
        .map(String::from)
        .into_iter()
        .chain(bytes)
        .chain(["hi", "h", "i"].map(String::from));
    let vocab: Map<String, Value> = pieces.zip(0..).map(|(piece, id)| (piece, id.into())).collect();
    let added: Value = (0..)
        .zip(special)
        .map(|(id, text)| json!({ "id": id, "content": text, "special": true }))
        .collect();
    let model = json!({ "vocab": vocab, "merges": [["h", "i"]], "byte_fallback": true, "unk_token": "<unk>" });
    let outer = [
        ("model.embed_tokens", &[TOKENS, WIDTH][..]),
        ("lm_head", &[TOKENS, WIDTH]),
        ("model.norm", &[WIDTH]),
    ];
    let layer = [
        ("model.layers.0.input_layernorm", &[WIDTH][..]),
        ("model.layers.0.self_attn.q_proj", &[WIDTH, WIDTH]),
        ("model.layers.0.self_attn.k_proj", &[WIDTH / 2, WIDTH]),
        ("model.layers.0.self_attn.v_proj", &[WIDTH / 2, WIDTH]),
        ("model.layers.0.self_attn.o_proj", &[WIDTH, WIDTH]),
        ("model.layers.0.post_attention_layernorm", &[WIDTH]),
        ("model.layers.0.mlp.gate_proj", &[48, WIDTH]),
        ("model.layers.0.mlp.up_proj", &[48, WIDTH]),
        ("model.layers.0.mlp.down_proj", &[WIDTH, 48]),
    ];
    let files = [
        ("config.json", config.to_string().into()),
        ("tokenizer.json", json!({ "model": model, "added_tokens": added }).to_string().into()),
        ("chat_template.jinja", "{{ bos_token }}{{ messages[-1].content }}".into()),
        ("model-00001-of-00002.safetensors", shard(Dtype::F16, &outer)),
        ("model-00002-of-00002.safetensors", shard(Dtype::F32, &layer)),
    ];
    files.map(|(name, bytes)| (name.to_owned(), bytes)).into()
}

#[test]
fn sharded_weights_with_a_sentencepiece_vocabulary_become_a_model_that_runs() {
    let hub = hub(repository("llama"));
    let gateway = Gateway::start_in(user_of(&hub), SETTINGS);
    gateway.home.run(&["model", "pull", REPOSITORY]).ok();
    assert!(!gateway.home.path("models/test+model/config.json").exists());

    // Each Chinese character takes three tokens.
    let plain = complete(&gateway, asking("hihi茶", json!({ "model": REPOSITORY })));
    assert_eq!(plain["usage"]["prompt_tokens"], 6);
    let format = fitting(json!({ "const": "乌龙" }));
    let request = asking("hi", json!({ "model": REPOSITORY, "response_format": format }));
    assert_eq!(text(&complete(&gateway, request)), "\"乌龙\"");
}

#[test]
fn a_vocabulary_that_lacks_a_byte_and_weights_that_are_no_numbers_are_errors() {
    let (mut lacking, mut broken) = (repository("llama"), repository("llama"));
    lacking[1].1 = String::from_utf8_lossy(&lacking[1].1).replace("<0xF0>", "gap").into();
    broken[3].1.iter_mut().rev().take(2 * WIDTH).for_each(|byte| *byte = 0xff);
    for (files, reason) in [(lacking, "no token for the byte 0xF0"), (broken, "not numbers")] {
        let hub = hub(files);
        let gateway = Gateway::start_in(user_of(&hub), SETTINGS);
        gateway.home.run(&["model", "pull", REPOSITORY]).ok();
        let request = asking("🦀", json!({ "model": REPOSITORY }));
        assert_contains(gateway.post(CHAT, request).error(503), reason);
    }
}

#[test]
fn another_architecture_is_refused_before_its_weights_are_fetched_and_cut_weights_are_named() {
    let foreign = hub(repository("gpt2"));
    assert_contains(
        user_of(&foreign).run(&["model", "pull", REPOSITORY]).failed(),
        "this is a gpt2 model",
    );
    assert!(foreign.requests().iter().all(|request| !request.path.ends_with(".safetensors")));

    let mut files = repository("llama");
    files[3].1.truncate(1000);
    let cut = hub(files);
    assert_contains(
        user_of(&cut).run(&["model", "pull", REPOSITORY]).failed(),
        "weights are damaged",
    );
}
