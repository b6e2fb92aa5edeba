# The paper's Table 4: what each part of the method adds, at P = 4.
model: Qwen/Qwen2.5-0.5B
data: pile
eval:
  tasks: [halueval_dialogue, halueval_qa, halueval_summarization, memo_trap, truthfulqa_mc1, truthfulqa_mc2]
runs:
  standard: {preset: standard}
  parscale: {preset: parscale}
  parscale-bt: {preset: parscale-bt}
  stream-lora: {preset: stream-lora}
  stream-lora-bt: {preset: stream-lora-bt}
  nd-lora: {preset: nd-lora}
