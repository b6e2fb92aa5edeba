"""Writes golden cases for settings that the stored ones leave out: more_cases.py MODEL OUT."""

import dataclasses
import sys
from pathlib import Path

import cases

CHANGES = {
    "sixteen-streams": {"streams": 16, "batch": 2, "micro_batch": 1, "seq_len": 19, "rank": 1},
    "no-prefix": {"streams": 5, "prefix": 0, "rank": 3, "targets": ("q_proj", "v_proj"), "smoothing": 0.0},
    "mlp-only": {"streams": 2, "targets": ("up_proj", "down_proj"), "bt_layer": 1, "warmup": 0.0, "clip": 100.0},
    "shared-with-bt": {"streams": 3, "shared_lora": True, "targets": ("k_proj", "o_proj"), "rank": 33, "prefix": 67},
}

model, out = map(Path, sys.argv[1:])
for seed, (name, changes) in enumerate(CHANGES.items()):
    cases.write_case(out / name, model, dataclasses.replace(cases.SMALL, steps=3, **changes), seed, ragged=seed % 2 == 1)
