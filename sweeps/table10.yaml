# The paper's Table 10: plain LoRA at four ranks, with alpha twice the rank.
model: Qwen/Qwen2.5-0.5B
data: pile
settings: {preset: standard}
runs:
  r16: {rank: 16, alpha: 32}
  r32: {rank: 32, alpha: 64}
  r64: {rank: 64, alpha: 128}
  r128: {rank: 128, alpha: 256}
