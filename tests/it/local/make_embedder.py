"""Writes all-MiniLM-L6-v2 as a GGUF in two parts, into the folder given as the argument."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def fetch(name: str) -> Path:
    return Path(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name))


def spell(piece: str) -> str:
    """WordPiece marks the pieces that continue a word; llama.cpp marks those that start one."""
    if piece.startswith("[") and piece.endswith("]"):
        return piece
    return piece.removeprefix("##") if piece.startswith("##") else "\u2581" + piece


def main(folder: Path) -> None:
    config = json.loads(fetch("config.json").read_text())
    pieces = fetch("vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    writer = gguf.GGUFWriter(folder / "mini-F16.gguf", "bert", split_max_tensors=60)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)

    control = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}
    kinds = [gguf.TokenType.CONTROL if p in control else gguf.TokenType.NORMAL for p in pieces]
    writer.add_tokenizer_model("bert")
    writer.add_token_list([spell(piece) for piece in pieces])
    writer.add_token_types(kinds)
    writer.add_token_type_count(config["type_vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(fetch("model.safetensors")).items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            halved = tensor.ndim == 2 and name.startswith(("encoder.", "embeddings.word"))
            renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
            assert renamed, name
            writer.add_tensor(renamed, tensor.astype(np.float16) if halved else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
