#!/usr/bin/env python3
"""Checks and times ndl on a real GPU, in under 8 minutes. `make gpu-check` packs it with all that it runs.

It needs NVIDIA's driver, and a Python with PyTorch for CUDA 13, whose wheels bring the libraries.
It goes on past failures, keeps every step's output, and ends with one table.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
SECONDS = 465


def tests(output: str) -> str:
    counts = [(len(re.findall(rf"--- {mark}:", output)), word)
              for mark, word in (("PASS", "passed"), ("FAIL", "failed"), ("SKIP", "skipped"))]
    return ", ".join(f"{count} {word}" for count, word in counts if count)


def rate(output: str) -> dict[str, float]:
    lines = re.findall(r'^\{"tokens_per_s".*', output, re.MULTILINE)
    return json.loads(lines[-1]) if lines else {}


def speed(output: str) -> str:
    figures = rate(output)
    return f"{figures['tokens_per_s']:,.0f} tokens/s, {figures['peak_bytes'] / 1e9:.1f} GB" if figures else ""


def heaviest(output: str) -> str:
    return ", ".join(f"{name} {share}" for share, name in re.findall(r"^ *([\d.]+%)(?: +[\d.]+){3} +(.+)", output, re.MULTILINE)[:3])


def gpu_names(output: str) -> list[str]:
    return re.findall(r"^GPU \d+ +\S+ +(.+)", output, re.MULTILINE)


@dataclass
class Step:
    name: str
    seconds: int
    command: list[str]
    summarize: Callable[[str], str]
    env: dict[str, str] = field(default_factory=dict)
    output: str = ""

    def run(self, seconds: float, logs: Path) -> list[str]:
        """Returns the step's row of the table."""
        print(f"{self.name}: {' '.join(self.command)}", file=sys.stderr, flush=True)
        start = time.monotonic()
        path = logs / (self.name.replace(" ", "-") + ".log")
        with path.open("w") as log:
            process = subprocess.Popen(self.command, cwd=HERE, env=os.environ | self.env, stdout=log, stderr=log, start_new_session=True)
            try:
                verdict = "FAILED" if process.wait(seconds) else "ok"
            except subprocess.TimeoutExpired:
                verdict = "TIMED OUT"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        self.output = path.read_text(errors="replace")
        summary = self.summarize(self.output) or self.output.strip().rpartition("\n")[2][:100]
        if verdict == "ok" and self.summarize is tests and "passed" not in summary:
            verdict = "NOT RUN"
        return [self.name, verdict, f"{time.monotonic() - start:.0f} s", summary]


def library_path() -> str:
    """What the user has named comes first, then the wheels, then a toolkit."""
    wheels = [str(folder) for root in sys.path for name in ("cu13", "nccl") for folder in Path(root).glob(f"nvidia/{name}/lib")]
    return ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheels, "/usr/local/cuda/lib64"]))


def tiny_shape(folder: Path) -> str:
    config = json.loads((HERE / "reference/shapes/qwen2.5-0.5b/config.json").read_text())
    config |= {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "vocab_size": 512}
    path = folder.resolve() / "config.json"
    path.write_text(json.dumps(config))
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check-logs"), help="the folder for every step's output")
    parser.add_argument("--dry-run", action="store_true", help="for the stand-ins: a tiny shape, and the peer on the CPU")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + SECONDS
    os.environ["LD_LIBRARY_PATH"] = library_path()
    os.environ["NDL_BIN"] = str(HERE / "bin")

    shape = ["--steps", "3"]
    if args.dry_run:
        shape += ["--config", tiny_shape(args.out), "--seq-len", "32", "--batch", "4"]
    bench = ["bin/ndl-cuda", "bench", "train", "--gpus", "0", *shape]
    peer = [sys.executable, "reference/peer.py", "--device", "cpu" if args.dry_run else "cuda", *shape]
    doctor = Step("doctor", 30, ["bin/ndl-cuda", "doctor", "--gpus", "all"], lambda output: "".join(gpu_names(output)[:1]))
    ours = Step("benchmark", 60, bench, speed)
    peers = [Step("peer", 70, peer, speed), Step("compiled peer", 200, [*peer, "--compile"], speed)]
    two_ranks = "TestGolden/^(nd-lora|all-targets),.*workers=2"
    nccl_warnings = {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_FILE": "/dev/stderr"}

    rows = [doctor.run(doctor.seconds, args.out)]
    os.environ["NDL_TEST_GPUS"] = str(max(1, len(gpu_names(doctor.output))))
    for step in [
        Step("conformance", 90, ["bin/cuda.test", "-test.v", "-test.skip", "TestGolden"], tests),
        Step("golden cases", 60, ["bin/cuda.test", "-test.v", "-test.run", "TestGolden"], tests),
        ours,
        Step("without graphs", 40, bench, speed, {"NDL_CUDA_GRAPHS": "0"}),
        Step("profile", 40, [*bench, "--steps", "1"], heaviest, {"NDL_CUDA_PROFILE": "1"}),
        Step("NCCL", 40, ["bin/nccl.test", "-test.v"], tests, nccl_warnings),
        Step("two ranks", 80, ["bin/e2e.test", "-test.v", "-test.parallel", "1", "-test.run", two_ranks], tests, nccl_warnings),
        *peers,
    ]:
        rows.append(step.run(min(step.seconds, max(0, deadline - time.monotonic())), args.out))
    failed = any(row[1] != "ok" for row in rows)

    best = max(rate(step.output).get("tokens_per_s", 0) for step in peers)
    if best and rate(ours.output):
        rows.append(["lead", "", "", f"{rate(ours.output)['tokens_per_s'] / best:.2f} times the faster peer that ran"])
    table = "".join(f"{name:<15}{verdict:<11}{seconds:>6}  {summary}\n" for name, verdict, seconds, summary in rows)
    (args.out / "table.txt").write_text(table)
    print(table, end="")
    sys.exit(failed)


if __name__ == "__main__":
    main()
