"""Times `ndl tokenize` beside Hugging Face's tokenizers on one core: tokenizing.py MODEL_FOLDER FILE.jsonl.zst.

ndl's time is its whole process, with reading and printing. The peer's is its encoding alone.
"""

import json
import os
import subprocess
import sys

import zstandard
from commands import seconds
from tokenizers import Tokenizer

model, path = sys.argv[1:]
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
with zstandard.open(path, "rt") as lines:
    texts = [json.loads(line)["text"] for line in lines]
megabytes = sum(len(text.encode()) for text in texts) / 1e6

peer = Tokenizer.from_file(f"{model}/tokenizer.json")
command = ["ndl", "tokenize", "--model", model, path]
ours = min(seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)) for _ in range(3))
theirs = min(seconds(lambda: peer.encode_batch_fast(texts)) for _ in range(3))
print(f"{megabytes:.1f} MB: ndl {megabytes / ours:.1f} MB/s, tokenizers {megabytes / theirs:.1f} MB/s, {theirs / ours:.1f}×")
