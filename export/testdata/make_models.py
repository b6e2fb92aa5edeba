"""Saves a small random model of each family into a folder, as transformers itself lays them out."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SHAPE = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "vocab_size": 200, "initializer_range": 0.1}
HEADS = {"num_attention_heads": 6, "num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 16},
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {**LLAMA3, "rope_theta": 500.0, "original_max_position_embeddings": 64},
    },
}

torch.manual_seed(0)
for family, extra in FAMILIES.items():
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SHAPE, **HEADS, **extra))
    for weight in model.parameters():
        if weight.ndim == 1:  # gains start as ones and biases as zeros, which would hide mistakes
            weight.data += 0.2 * torch.randn_like(weight)
    model.to(torch.bfloat16).save_pretrained(Path(sys.argv[1]) / family, max_shard_size="50KB")
