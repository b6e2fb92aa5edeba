# The sweep over P: the paper's Tables 1, 2 and 7 to 9, its Figures 1 and 3, and its router.
model: Qwen/Qwen2.5-0.5B
data: pile
runs:
  standard:
    preset: standard
    grid: {rank: [32, 64, 128]} # the baselines of P = 2, 4 and 8
  parscale:
    preset: parscale
    grid: {streams: [2, 4, 8]}
  nd-lora:
    preset: nd-lora
    grid: {streams: [2, 4, 8]}
