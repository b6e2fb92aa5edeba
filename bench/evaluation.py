"""Run `ndl eval` and lm-evaluation-harness side by side, and compare their times and answers.

    python bench/evaluation.py --ndl bin/ndl --model MODEL_FOLDER --data-dir TASKS_FOLDER

The time of ndl is that of its whole process: one for each task, and one more for all of them. The time of
the harness leaves out its imports, loading the model and reading the rows, and is the best over --batch-sizes.
"""

import argparse
import gzip
import itertools
import json
import logging
import math
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import harness
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

Sample = dict[str, Any]

# These get more rows than --limit, or loading the model would be most of their time.
SHORT = {"memo_trap": 16, "winogrande": 16, "nq": 4, "popqa": 4, "triviaqa": 4}


@dataclass
class Comparison:
    task: str
    rows: int
    ndl_seconds: float
    harness_seconds: float
    batch_size: int
    log_likelihoods: int = 0  # how many were compared
    worst_difference: float = 0.0
    worst_relative: float = 0.0
    generations: int = 0
    other_generations: int = 0
    worst_score: float = 0.0  # the largest difference between two scores of a row


def cut_data(args: argparse.Namespace, into: Path) -> None:
    """Make a data folder with the first rows of each task. Shots are still drawn from all."""
    for instruction in args.data_dir.glob("*.instruction.txt"):
        shutil.copy(instruction, into)
    for task in args.tasks:
        rows = args.documents if task == "wikitext" else args.limit * SHORT.get(task, 1)
        whole, examples = args.data_dir / harness.rows_file(task), args.data_dir / f"{task}.fewshot.jsonl.gz"
        with gzip.open(whole) as lines, gzip.open(into / whole.name, "wb") as cut:
            cut.writelines(itertools.islice(lines, rows))
        if task in harness.SHOTS:
            shutil.copy(examples if examples.exists() else whole, into / examples.name)


def ndl(args: argparse.Namespace, tasks: list[str], *more: str) -> str:
    command = [args.ndl, "eval", "--tasks", ",".join(tasks), "--data-dir", str(args.data_dir), *more]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_ndl(args: argparse.Namespace, tasks: list[str]) -> tuple[float, list[Sample]]:
    """The time of all the tasks, and the samples of the first."""
    flags = ["--model", args.model, "--precision", args.precision, "--max-length", str(args.max_length or 0)]
    flags += ["--cpu"] if args.device == "cpu" else ["--gpus", "0"]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        ndl(args, tasks, "--out", out, *flags)
        seconds = time.perf_counter() - start
        lines = Path(out, "samples", f"{tasks[0]}.jsonl").read_bytes().splitlines()[1:]
    return seconds, sorted((json.loads(line) for line in lines), key=lambda sample: sample["index"])


def run_harness(args: argparse.Namespace, model: HFLM, task: str, batch: int) -> tuple[float, list[Sample]]:
    first_prompt = json.loads(ndl(args, [task], "--limit", "1", "--show"))["prompt"]
    built = harness.build(task, args.data_dir, first_prompt)
    model.batch_size_per_gpu = batch
    start = time.perf_counter()
    results = evaluate(model, {"tasks": {task: built}}, bootstrap_iters=0)
    return time.perf_counter() - start, sorted(results["samples"][task], key=lambda sample: sample["doc_id"])


def compare_answers(c: Comparison, ours: Sample, theirs: Sample) -> None:
    answers = [answer[0] for answer in theirs["resps"]]
    if isinstance(answers[0], str):
        c.generations += 1
        c.other_generations += ours.get("reply", "") != answers[0]
    else:
        for mine, answer in zip(ours["log_likelihoods"], answers, strict=True):
            other = answer if isinstance(answer, float) else answer[0]
            c.log_likelihoods += 1
            c.worst_difference = max(c.worst_difference, abs(mine - other))
            c.worst_relative = max(c.worst_relative, abs(mine / other - 1))
    if "bits_per_byte" in theirs:
        total, size = theirs["bits_per_byte"]
        score = -total / size / math.log(2)
    else:
        score = theirs["exact_match" if "exact_match" in theirs else "acc"]
    c.worst_score = max(c.worst_score, abs(ours["score"] - float(score)))


def compare(args: argparse.Namespace, model: HFLM, task: str) -> Comparison:
    ndl_seconds, ours = run_ndl(args, [task])
    runs = {batch: run_harness(args, model, task, batch) for batch in args.batch_sizes}
    best = min(runs, key=lambda batch: runs[batch][0])
    c = Comparison(task, len(ours), ndl_seconds, runs[best][0], best)
    for mine, theirs in zip(ours, runs[best][1], strict=True):
        compare_answers(c, mine, theirs)
    return c


def print_table(comparisons: Iterable[Comparison], suite_seconds: float) -> None:
    def times(name: str, rows: int, ours: float, theirs: float) -> str:
        return f"{name:24}{rows:6}{ours:8.2f}{theirs:11.2f}{theirs / ours:7.1f}"

    print(f"{'task':24}{'rows':>6}{'ndl s':>8}{'harness s':>11}{'ratio':>7}{'batch':>7}  answers")
    rows, theirs = 0, 0.0
    for c in comparisons:
        answers = f"log-likelihoods within {c.worst_difference:.1e} (relative {c.worst_relative:.1e})"
        if c.generations:
            answers = f"{c.generations - c.other_generations} of {c.generations} generations the same"
        print(f"{times(c.task, c.rows, c.ndl_seconds, c.harness_seconds)}{c.batch_size:7}  {answers}", flush=True)
        rows, theirs = rows + c.rows, theirs + c.harness_seconds
    print(times("all", rows, suite_seconds, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ndl", default="ndl", help="the binary")
    parser.add_argument("--model", required=True)
    parser.add_argument("--data-dir", type=Path, required=True, help="rows as NAME.jsonl.gz")
    parser.add_argument("--tasks", nargs="+", default=harness.TASKS, choices=harness.TASKS, metavar="TASK")
    parser.add_argument("--limit", type=int, default=4, help="rows of each task; short ones get more")
    parser.add_argument("--documents", type=int, default=1, help="rows of wikitext, which are whole articles")
    parser.add_argument("--max-length", type=int)
    parser.add_argument("--precision", default="bf16", choices=["bf16", "fp32"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8], help="of the harness")
    parser.add_argument("--softmax-dtype", help="of the harness; float64 takes its own rounding out of a comparison")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    logging.disable(logging.WARNING)
    dtype = {"bf16": "bfloat16", "fp32": "float32"}[args.precision]
    model = HFLM(args.model, dtype=dtype, device=args.device, max_length=args.max_length, softmax_dtype=args.softmax_dtype)
    with tempfile.TemporaryDirectory() as data:
        cut_data(args, Path(data))
        args.data_dir = Path(data)
        suite_seconds, _ = run_ndl(args, args.tasks)
        comparisons = (compare(args, model, task) for task in args.tasks)
        if args.json:
            print(json.dumps({"ndl_seconds": suite_seconds, "tasks": [asdict(c) for c in comparisons]}))
        else:
            print_table(comparisons, suite_seconds)


if __name__ == "__main__":
    main()
