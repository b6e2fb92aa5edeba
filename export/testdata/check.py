"""Loads each exported folder as a user would, and holds it to the logits that ndl saved beside it."""

import sys
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForCausalLM


def load(folder: Path) -> Any:
    if (folder / "adapter_config.json").exists():
        return AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, trust_remote_code=True, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def close(what: str, got: Tensor, want: Tensor) -> None:
    error = ((got - want).norm() / want.norm()).item()
    print(f"  {what}: relative error {error:.1e}")
    assert error < 1e-5, what  # the golden cases' limit for float32 logits


def check(folder: Path) -> None:
    model, saved = load(folder), load_file(f"{folder}.safetensors")
    ids, want = saved["ids"].long(), saved["logits"]
    whole = model(input_ids=ids[None], labels=ids[None])
    close("logits", whole.logits[0], want)
    close("loss", whole.loss, torch.nn.functional.cross_entropy(want[:-1], ids[1:]))

    short = 9
    padded = torch.stack([ids, ids.roll(-short)])
    mask = torch.ones_like(padded)
    mask[1, :-short] = 0
    close("padded on the left", model(input_ids=padded, attention_mask=mask).logits[1, -short:], want[:short])

    options = {"input_ids": padded, "attention_mask": mask, "min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}
    cached = model.generate(**options, output_logits=True, return_dict_in_generate=True)
    alone = torch.cat([ids[:short], cached.sequences[1, -6:-1]])
    close("cached", torch.stack(cached.logits)[:, 1], model(input_ids=alone[None]).logits[0, -6:])
    assert model.generate(**options, num_beams=3).equal(model.generate(**options, num_beams=3, use_cache=False)), "beams"


with torch.no_grad():
    for name in sys.argv[1:]:
        print(Path(name).name)
        check(Path(name))
