"""Rewrite a Llama or Qwen2 model with plain RoPE for llama.cpp, whose packages leave its own converter out."""

import json
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file


def interleave(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """For Llama, llama.cpp turns neighbouring features together, where transformers turns the two halves."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).reshape(weight.shape)


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int, family: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    spellings = {number: spelling for spelling, number in tokenizer["model"]["vocab"].items()} | added
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2" if family == "qwen2" else "smollm")
    writer.add_token_list([spellings.get(i, f"[unused {i}]") for i in range(size)])
    writer.add_token_types([gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in range(size)])
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=size).add_to_gguf(writer, quiet=True)


def convert(folder: Path, path: Path, precision: str) -> None:
    config = json.loads((folder / "config.json").read_text())
    family, layers = config["model_type"], config["num_hidden_layers"]
    if family not in ("llama", "qwen2") or config.get("rope_scaling") or "rope_theta" not in config:
        raise SystemExit(f"{folder}: use a Llama or Qwen2 model whose config.json has rope_theta and no rope_scaling")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    head_dim = config.get("head_dim") or config["hidden_size"] // heads["q_proj"]

    writer = gguf.GGUFWriter(path, family)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_vocabulary(writer, folder, config["vocab_size"], family)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for shard in sorted(folder.glob("*.safetensors")):
        for name, weight in load_file(shard).items():
            if family == "llama" and (projection := name.split(".")[-2]) in heads:
                weight = interleave(weight, heads[projection])
            new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if precision == "bf16" and weight.ndim == 2:
                raw = weight.bfloat16().contiguous().view(torch.uint8).numpy()
                writer.add_tensor(new_name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
            else:
                writer.add_tensor(new_name, weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
