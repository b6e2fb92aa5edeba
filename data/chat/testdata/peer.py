"""Prints the ids that transformers gives each conversation on standard input, whole and as a prompt."""

import json
import sys

from transformers import PreTrainedTokenizerFast

conversations = [json.loads(line) for line in sys.stdin]
for folder in sys.argv[1:]:
    # This class keeps to tokenizer.json. Some others rebuild its pipeline, and lose SmolLM2's Digits step.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    for c in conversations:
        ids = [
            tokenizer.apply_chat_template(c["messages"], tools=c.get("tools"), add_generation_prompt=cue)["input_ids"]
            for cue in (False, True)
        ]
        print(json.dumps(ids))
