"""ND-LoRA for transformers: P streams through one frozen Llama, Qwen2 or Qwen3 decoder.

Each stream has its own LoRA and its own learned prefix, and an aggregator merges their
final states before the head. `ndl export` wrote this file; it needs only torch and transformers.

Shapes: P streams, B sequences, T new tokens, d hidden size, K key heads, h head size.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Cache, DynamicCache, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

# transformers 5 renamed past_key_values to cache along the way.
CACHE_KEY = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"


class NDLoraConfig(PretrainedConfig):
    """Every value is in config.json; none has a default."""

    model_type = "ndlora"


class Projection(nn.Linear):
    """A frozen projection of x [P, B, T, in], to which stream i adds (alpha/rank) · B_i A_i x."""

    def __init__(self, config: NDLoraConfig, name: str, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=name in config.biased)
        self.adapted = name in config.lora_targets
        if self.adapted:
            copies = 1 if config.shared_lora else config.streams
            self.lora_a = nn.Parameter(torch.empty(copies, config.lora_rank, inputs))
            self.lora_b = nn.Parameter(torch.empty(copies, outputs, config.lora_rank))
            self.scale = config.lora_alpha / config.lora_rank

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        if not self.adapted:
            return y
        return y + (x.flatten(1, 2) @ self.lora_a.mT * self.scale @ self.lora_b.mT).view_as(y)


class Norm(nn.Module):
    def __init__(self, config: NDLoraConfig, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))
        self.eps = config.rms_norm_eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), self.weight.shape, self.weight.float(), self.eps).to(x.dtype)


def turns(config: NDLoraConfig, positions: Tensor) -> Tensor:
    """RoPE's cosines and sines, [2, B, 1, T, h/2], in float64 so that late positions lose nothing."""
    rope = config.rope
    rates = rope["rope_theta"] ** (torch.arange(0, config.head_dim, 2, dtype=torch.float64) / -config.head_dim)
    if rope["rope_type"] == "llama3":  # long waves are slowed by a factor, and short ones left alone
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = ((rope["original_max_position_embeddings"] * rates / math.tau - low) / (high - low)).clamp(0, 1)
        rates = rates * (kept + (1 - kept) / rope["factor"])
    angles = positions.cpu()[:, None, :, None] * rates
    return torch.stack([angles.cos(), angles.sin()])


def rotate(x: Tensor, turned: Tensor) -> Tensor:
    (low, high), (cos, sin) = x.chunk(2, -1), turned
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Attention(nn.Module):
    """Streams attend as further heads, so a cache holds [B, P·K, tokens, h] and beams reorder it as usual."""

    def __init__(self, config: NDLoraConfig, index: int) -> None:
        super().__init__()
        d, h, key_heads = config.hidden_size, config.head_dim, config.num_key_value_heads
        self.index, self.head_dim = index, h
        self.q_proj = Projection(config, "q_proj", d, config.num_attention_heads * h)
        self.k_proj = Projection(config, "k_proj", d, key_heads * h)
        self.v_proj = Projection(config, "v_proj", d, key_heads * h)
        self.o_proj = Projection(config, "o_proj", config.num_attention_heads * h, d)
        self.q_norm = Norm(config, h) if config.head_norms else nn.Identity()
        self.k_norm = Norm(config, h) if config.head_norms else nn.Identity()
        self.prefix_length = config.prefix_length if config.streams > 1 else 0
        if self.prefix_length:
            self.prefix_k = nn.Parameter(torch.empty(config.streams, key_heads, self.prefix_length, h))
            self.prefix_v = nn.Parameter(torch.empty(config.streams, key_heads, self.prefix_length, h))

    def heads(self, x: Tensor) -> Tensor:
        """[P, B, T, n·h] to [B, P·n, T, h]."""
        return x.unflatten(-1, (-1, self.head_dim)).permute(1, 0, 3, 2, 4).flatten(1, 2)

    def forward(self, x: Tensor, turned: Tensor, visible: Tensor, cache: Cache | None) -> Tensor:
        streams, batch = x.shape[:2]
        q = rotate(self.q_norm(self.heads(self.q_proj(x))), turned)
        k = rotate(self.k_norm(self.heads(self.k_proj(x))), turned)
        v = self.heads(self.v_proj(x))
        if cache is not None:
            k, v = cache.update(k, v, self.index)
        if self.prefix_length:  # the prefix is not rotated, and every token sees it
            k = torch.cat([self.prefix_k.flatten(0, 1).expand(batch, -1, -1, -1), k], 2)
            v = torch.cat([self.prefix_v.flatten(0, 1).expand(batch, -1, -1, -1), v], 2)
            visible = F.pad(visible, (self.prefix_length, 0), value=True)
        seen = F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
        return self.o_proj(seen.unflatten(1, (streams, -1)).permute(1, 0, 3, 2, 4).flatten(3))


class MLP(nn.Module):
    def __init__(self, config: NDLoraConfig) -> None:
        super().__init__()
        self.gate_proj = Projection(config, "gate_proj", config.hidden_size, config.intermediate_size)
        self.up_proj = Projection(config, "up_proj", config.hidden_size, config.intermediate_size)
        self.down_proj = Projection(config, "down_proj", config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: NDLoraConfig, index: int) -> None:
        super().__init__()
        self.input_layernorm = Norm(config, config.hidden_size)
        self.self_attn = Attention(config, index)
        self.post_attention_layernorm = Norm(config, config.hidden_size)
        self.mlp = MLP(config)

    def forward(self, x: Tensor, turned: Tensor, visible: Tensor, cache: Cache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), turned, visible, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Streams(nn.Module):
    """The decoder. Every stream reads the same tokens."""

    def __init__(self, config: NDLoraConfig) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config, index) for index in range(config.num_hidden_layers))
        self.norm = Norm(config, config.hidden_size)

    def forward(self, embedded: Tensor, mask: Tensor | None, positions: Tensor | None, cache: Cache | None) -> Tensor:
        """The final states, [P, B, T, d]. The mask, [B, cached + T], is 0 at padding."""
        past = 0 if cache is None else cache.get_seq_length()
        keys = torch.arange(past + embedded.shape[1], device=embedded.device)
        queries = keys[past:, None]
        if mask is None:
            mask = torch.ones_like(keys)[None]
        if mask.ndim != 2 or getattr(cache, "is_compileable", False):
            raise ValueError("ND-LoRA takes an attention_mask of [batch, tokens] and the default, dynamic cache")
        if positions is None:
            positions = (mask.long().cumsum(1)[:, past:] - 1).clamp(min=0)
        # Padding sees itself, so that no softmax is empty.
        visible = ((keys < queries) & mask.bool()[:, None, None]) | (keys == queries)
        turned = turns(self.config, positions).to(embedded)
        x = embedded.expand(self.config.streams, -1, -1, -1)
        for block in self.layers:
            x = block(x, turned, visible, cache)
        return self.norm(x)


class Aggregator(nn.Module):
    """Σ w_i h_i, where w = (1 − smoothing) · softmax(gate(silu(hidden([h_1 … h_P])))) + smoothing/P."""

    def __init__(self, config: NDLoraConfig) -> None:
        super().__init__()
        self.hidden = nn.Linear(config.streams * config.hidden_size, config.hidden_size)
        self.gate = nn.Linear(config.hidden_size, config.streams)
        self.smoothing = config.smoothing

    def forward(self, states: Tensor) -> Tensor:
        side_by_side = states.permute(1, 2, 0, 3)
        probs = self.gate(F.silu(self.hidden(side_by_side.flatten(2)))).float().softmax(-1)
        weights = (1 - self.smoothing) * probs + self.smoothing / len(states)
        return (weights[..., None] * side_by_side).sum(2).to(states.dtype)


class NDLoraForCausalLM(PreTrainedModel, GenerationMixin):
    config_class = NDLoraConfig
    base_model_prefix = "model"
    _supports_sdpa = True

    def __init__(self, config: NDLoraConfig) -> None:
        super().__init__(config)
        self._no_split_modules = ["Block"]
        self._keys_to_ignore_on_load_unexpected = [r"rotary_emb\.inv_freq"]
        self._tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
        self.model = Streams(config)
        self.aggregator = Aggregator(config) if config.streams > 1 else None
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.model.embed_tokens

    def get_output_embeddings(self) -> nn.Linear:
        return self.lm_head

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool = False,
        logits_to_keep: int = 0,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        if output_attentions or output_hidden_states:
            raise ValueError("ND-LoRA has attentions and states for each stream: take them with forward hooks")
        if cache is None:
            cache = past_key_values
        if cache is None and use_cache:
            cache = DynamicCache()
        if inputs_embeds is None:
            inputs_embeds = self.model.embed_tokens(input_ids)
        states = self.model(inputs_embeds, attention_mask, position_ids, cache)[:, :, -logits_to_keep:]
        logits = self.lm_head(states[0] if self.aggregator is None else self.aggregator(states))
        outputs: dict[str, Any] = {"logits": logits, CACHE_KEY: cache}
        if labels is not None:
            outputs["loss"] = F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())
        return CausalLMOutputWithPast(**outputs)
