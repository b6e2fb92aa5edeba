# The paper's three methods on a small model and little data, sized for a CPU.
model: HuggingFaceTB/SmolLM2-135M
data: pile
settings: {steps: 250, batch: 4, micro_batch: 4, seq_len: 256}
eval:
  tasks: [halueval_qa, halueval_dialogue, halueval_summarization, memo_trap, truthfulqa_mc1, truthfulqa_mc2, nq, popqa, triviaqa, winogrande]
  limit: 200
runs:
  standard: {preset: standard}
  parscale: {preset: parscale}
  nd-lora: {preset: nd-lora}
