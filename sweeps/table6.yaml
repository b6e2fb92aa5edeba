# The paper's Table 6: which projections need LoRA. The first run is the baseline.
model: Qwen/Qwen2.5-0.5B
data: pile
eval:
  tasks: [halueval_dialogue, halueval_qa, halueval_summarization, memo_trap, nq, popqa, triviaqa, truthfulqa_mc1, truthfulqa_mc2]
  limit: 1024
runs:
  nd-lora: {preset: nd-lora}
  no-mlp: {preset: no-mlp}
  no-attention: {preset: no-attention}
