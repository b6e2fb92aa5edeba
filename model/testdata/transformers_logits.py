"""Writes transformers' logits for a real model, and for small random ones: transformers_logits.py MODEL TEXT OUT."""

import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

COMMON = {"hidden_size": 48, "intermediate_size": 88, "num_hidden_layers": 2, "num_attention_heads": 6,
          "num_key_value_heads": 2, "vocab_size": 211}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
          "original_max_position_embeddings": 64}
MODELS: dict[str, tuple[str, torch.dtype, dict[str, Any]]] = {
    "qwen2-fp16-sharded": ("qwen2", torch.float16, {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", torch.bfloat16, {"head_dim": 16}),
    "llama3": ("llama", torch.float32, {"head_dim": 32, "rope_parameters": LLAMA3}),
    "llama-biases": ("llama", torch.float32, {"attention_bias": True, "mlp_bias": True}),
}


def write_logits(folder: Path, ids: torch.Tensor, path: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    save_file({"ids": ids.float(), "logits": model(ids[None]).logits[0]}, path)


def main() -> None:
    real, text, out = map(Path, sys.argv[1:])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    ids = AutoTokenizer.from_pretrained(real)(text.read_text()[:1000]).input_ids
    write_logits(real, torch.tensor(ids), out / "real.safetensors")
    for name, (family, dtype, changes) in MODELS.items():
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **COMMON, **changes))
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)  # so that biases, gains and positions all matter
        model.to(dtype).save_pretrained(out / name, max_shard_size="40KB" if "sharded" in name else "1GB")
        write_logits(out / name, torch.randint(COMMON["vocab_size"], (90,)), out / f"{name}.safetensors")


if __name__ == "__main__":
    main()
