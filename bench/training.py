"""Times training beside reference/peer.py, on random weights of real shapes, and prints a Markdown table.

ndl is timed through `ndl-coord up`, with dropout, metrics and checkpoints; its commands must be on the PATH. On the CPU a
step is one row, and each is saved. The case `gpu` is the paper's run as it stands, on the first GPU.
Rates are medians over the steps after the first, in data tokens a second. The contestants take turns, and each one's best
round counts.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

REFERENCE = Path(__file__).parent.parent / "reference"
TUNED_MALLOC = {"MALLOC_TRIM_THRESHOLD_": "34359738368", "MALLOC_MMAP_MAX_": "0"}
AVX2 = {"NDL_CPU": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}

# A child's peak memory starts from its parent's, so PyTorch stays out of this process.
WRITE_INPUTS = """
import json, pathlib, sys, peer, safetensors.torch
folder, rows, seq_len, document_len = pathlib.Path(sys.argv[1]), *map(int, sys.argv[2:])
config = json.loads((folder / "config.json").read_text())
safetensors.torch.save_file(peer.random_backbone(config, "cpu").weights, folder / "model.safetensors")
documents = peer.random_documents(config["vocab_size"], rows, seq_len, document_len)
(folder / "rows.jsonl").write_text("".join(json.dumps({"input_ids": ids}) + "\\n" for ids in documents))
"""


@dataclass(frozen=True)
class Case:
    shape: str = "qwen2.5-0.5b"
    shrink: int = 6  # layers and vocabulary are divided by it
    streams: int = 4
    seq_len: int = 1024
    targets: str = "q_proj,k_proj,v_proj"
    document_len: int = 0
    batch: int = 1
    micro_batch: int = 1
    gpu: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    def flags(self) -> list[str]:
        """Those that ndl and the peer share."""
        return [f"--streams={self.streams}", f"--seq-len={self.seq_len}", f"--targets={self.targets}",
                f"--batch={self.batch}", f"--micro-batch={self.micro_batch}"]


CASES = {
    "paper": Case(shrink=1),
    "one-stream": Case(streams=1),
    "three-streams": Case(streams=3),
    "eight-streams": Case(streams=8),
    "smollm2": Case(shape="smollm2-135m"),
    "qwen-1.5b": Case(shape="qwen2.5-1.5b", shrink=7),
    "odd-length": Case(seq_len=777),
    "packed": Case(document_len=200),
    "all-targets": Case(targets="all"),
    "avx2": Case(shrink=24, seq_len=128, environment=AVX2),  # PyTorch's bf16 is too slow there for more
    "gpu": Case(shrink=1, batch=64, micro_batch=4, gpu=True),
}


@dataclass(frozen=True)
class Timing:
    rate: float
    peak_bytes: int  # or 0, if it is not known

    def __str__(self) -> str:
        return f"{self.rate:.1f}" + (f" in {self.peak_bytes / 1e9:.1f} GB" if self.peak_bytes else "")


def write_inputs(case: Case, folder: Path, steps: int) -> None:
    config = json.loads((REFERENCE / "shapes" / case.shape / "config.json").read_text())
    for key in ("num_hidden_layers", "vocab_size"):
        config[key] //= case.shrink
    (folder / "config.json").write_text(json.dumps(config))
    sizes = map(str, ((steps + 1) * case.batch, case.seq_len, case.document_len))
    subprocess.run([sys.executable, "-c", WRITE_INPUTS, folder, *sizes], cwd=REFERENCE, check=True)


def time_ndl(case: Case, folder: Path, steps: int, *more: str) -> Timing:
    out = Path(tempfile.mkdtemp(dir=folder))
    where = [] if case.gpu else ["--local", "--cpu", "--listen=127.0.0.1:0", "--checkpoint-every=1"]
    command = ["ndl-coord", "up", *where, f"--model={folder}", f"--data={folder}/rows.jsonl", f"--out={out}", f"--steps={steps + 1}",
               *case.flags(), *more]
    environment = os.environ | case.environment | {"XDG_CACHE_HOME": str(folder)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        if case.gpu and subprocess.call(["ndl-worker", "--gpus=0", "--wait=1m"], env=environment):
            process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("ndl-coord failed")
    rates = [json.loads(line)["tokens_per_s"] for line in (out / "metrics.jsonl").read_text().splitlines()]
    return Timing(statistics.median(rates[1:]), 0 if case.gpu else usage.ru_maxrss * 1024)


def time_peer(case: Case, folder: Path, steps: int, *more: str) -> Timing:
    command = [sys.executable, str(REFERENCE / "peer.py"), f"--device={'cuda' if case.gpu else 'cpu'}", f"--config={folder}/config.json",
               f"--steps={steps}", f"--document-len={case.document_len}", *case.flags(), *more]
    line = json.loads(subprocess.check_output(command, env=os.environ | case.environment | TUNED_MALLOC))
    return Timing(line["tokens_per_s"], line["peak_bytes"])


def time_round(name: str, folder: Path, steps: int) -> list[Timing]:
    """The peer, the compiled peer and ndl; for the paper's case, also ndl in half of the compiled peer's memory."""
    case = CASES[name]
    eager, ours, compiled = time_peer(case, folder, steps), time_ndl(case, folder, steps), time_peer(case, folder, steps, "--compile")
    frugal = [time_ndl(case, folder, steps, f"--max-memory={compiled.peak_bytes // 2}")] if name == "paper" else []
    return [eager, compiled, ours, *frugal]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    possible = [name for name, case in CASES.items() if not case.gpu or shutil.which("nvidia-smi")]
    parser.add_argument("cases", nargs="*", default=possible, help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--steps", type=int, default=3, help="steps to time, after the first")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    print("| Case | ndl | `peer.py` | `peer.py --compile` | Lead |\n|---|---|---|---|---|", flush=True)
    for name in args.cases:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_inputs(CASES[name], folder, args.steps)
            rounds = [time_round(name, folder, args.steps) for _ in range(args.rounds)]
        eager, compiled, *ours = (max(timings, key=lambda timing: timing.rate) for timings in zip(*rounds))
        for label, timing in zip((name, f"{name}, in half the memory"), ours):
            print(f"| {label} | {timing} | {eager} | {compiled} | {timing.rate / max(eager.rate, compiled.rate):.2f}× |", flush=True)


if __name__ == "__main__":
    main()
