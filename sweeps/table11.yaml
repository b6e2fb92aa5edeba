# The paper's Table 11: plain LoRA at four ranks, with alpha fixed.
model: Qwen/Qwen2.5-0.5B
data: pile
settings: {preset: standard, alpha: 32}
runs:
  standard:
    grid: {rank: [16, 32, 64, 128]}
