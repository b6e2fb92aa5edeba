"""Times ndl's commands on the CPU, whole, at a small size and at ten times it, and then two workers against one.

ndl, ndl-coord and ndl-worker must be on the PATH. It prints Markdown tables.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TEXT = Path(__file__).parent.parent / "testdata/models/sample.txt"
STEPS = 6


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def start(*command: object) -> subprocess.Popen[str]:
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def await_line(process: subprocess.Popen[str], marker: str) -> str:
    """Returns what follows the marker on the first line of standard error that has it."""
    for line in process.stderr or ():
        if marker in line:
            return line.partition(marker)[2].strip()
    raise SystemExit(f"{process.args!r} ended before it said {marker!r}")


@dataclass
class Bench:
    model: str
    data_dir: Path
    folder: Path

    def up(self, out: str, *more: object) -> list[object]:
        return ["ndl-coord", "up", "--listen=127.0.0.1:0", "--model", self.model, "--data", TEXT, "--out", self.folder / out, *more]

    def adapter(self, size: int) -> list[object]:
        """The command that trains the adapter of a size. Its steps are short, since they are not timed."""
        return self.up(f"run{size}", "--local", "--cpu", f"--rank={16 * size}", "--seq-len=64", "--batch=1", "--micro-batch=1",
                       f"--steps={STEPS}")

    def interrupt(self, size: int) -> list[float]:
        """The waits for the first step, and for the exit after Ctrl-C."""
        began = time.perf_counter()
        with start(*self.adapter(size)) as coordinator:
            await_line(coordinator, "training from step 1")
            waited = time.perf_counter() - began
            await_line(coordinator, "step 1/")
            coordinator.send_signal(signal.SIGINT)
            return [waited, seconds(lambda: (await_line(coordinator, "is saved"), coordinator.communicate()))]

    def resume(self, size: int) -> list[float]:
        """The waits for the resumed step, and for the exit after the last."""
        began = time.perf_counter()
        with start(*self.adapter(size)) as coordinator:
            await_line(coordinator, "resuming: ")
            await_line(coordinator, "training from step")
            waited = time.perf_counter() - began
            await_line(coordinator, f"step {STEPS}/{STEPS}")
            ending = seconds(coordinator.communicate)
        if coordinator.returncode != 0:
            raise SystemExit(f"{coordinator.args!r} failed")
        return [waited, ending]

    def export(self, size: int) -> float:
        return seconds(lambda: run("ndl", "export", "--adapter", self.folder / f"run{size}", "--out", self.folder / f"export{size}"))

    def generate(self, size: int) -> float:
        return seconds(lambda: run("ndl", "generate", "--cpu", "--adapter", self.folder / "run1", f"--max-tokens={20 * size}",
                                   "1, 2, 3, 4, 5,"))

    def evaluate(self, size: int) -> float:
        return seconds(lambda: run("ndl", "eval", "--cpu", "--adapter", self.folder / "run1", "--tasks=winogrande",
                                   f"--limit={12 * size}", "--data-dir", self.data_dir, "--out", self.folder / f"eval{size}"))

    def listen(self, size: int) -> float:
        began = time.perf_counter()
        with start("ndl", "serve", "--cpu", "--adapter", self.folder / f"run{size}", "--listen=127.0.0.1:0") as server:
            await_line(server, " at http://")
            waited = time.perf_counter() - began
            server.terminate()
        return waited

    def serve(self, size: int) -> float:
        with start("ndl", "serve", "--cpu", "--adapter", self.folder / "run1", "--listen=127.0.0.1:0") as server:
            url = "http://" + await_line(server, " at http://") + "/completions"

            def ask(n: int) -> None:
                body = json.dumps({"model": "auto", "prompt": f"{n}, {n + 1}, {n + 2},", "max_tokens": 20, "temperature": 0})
                urllib.request.urlopen(urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})).read()

            try:
                with ThreadPoolExecutor(2 * size) as clients:
                    return seconds(lambda: list(clients.map(ask, range(2 * size))))
            finally:
                server.terminate()

    def rate(self, workers: int, cores: int, groups: int) -> float:
        """Tokens a second, with each worker held to cores of its own."""
        out = f"workers{workers}-{groups}"
        with start(*self.up(out, f"--workers={workers}", f"--stream-groups={groups}", "--seq-len=512", "--batch=4",
                            "--micro-batch=2", "--steps=3", "--bt-scale=absolute")) as coordinator:
            address, mine = await_line(coordinator, "listening on "), sorted(os.sched_getaffinity(0))
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(lambda i: run("taskset", "--cpu-list", ",".join(map(str, mine[i * cores : (i + 1) * cores])),
                                            "ndl-worker", "--cpu", "--coordinator", address), range(workers)))
            coordinator.communicate()
        lines = (self.folder / out / "metrics.jsonl").read_text().splitlines()
        return statistics.median(json.loads(line)["tokens_per_s"] for line in lines[1:])


def print_row(name: str, sizes: str, small: float, large: float) -> None:
    print(f"| {name} | {sizes} | {small:.2f} s | {large:.2f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds winogrande's rows")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.model, args.data_dir, Path(folder))
        print("| Command | Sizes | Small | Ten times it |\n|---|---|---|---|")
        for names, run_once in (
            (("`up`, until the first step starts", "`up`, from Ctrl-C until it has saved"), bench.interrupt),
            (("`up`, until a resumed step starts", "`up`, from the last step until the adapter is written"), bench.resume),
        ):
            for name, small, large in zip(names, run_once(1), run_once(10), strict=True):
                print_row(name, "rank 16, 160", small, large)
        for name, sizes, measure in (
            ("`export`", "rank 16, 160", bench.export),
            ("`generate`", "20, 200 tokens", bench.generate),
            ("`eval`", "12, 120 rows of Winogrande", bench.evaluate),
            ("`serve`, until it listens", "rank 16, 160", bench.listen),
            ("`serve`, once it listens", "2, 20 clients, 20 tokens each", bench.serve),
        ):
            print_row(name, sizes, measure(1), measure(10))

        print("\n| Workers | Tokens/s | Share |\n|---|---|---|")
        alone = bench.rate(workers=1, cores=2, groups=1)
        print(f"| One with two cores | {alone:.0f} | |")
        for how, groups in (("rows", 1), ("streams", 2)):
            rate = bench.rate(workers=2, cores=1, groups=groups)
            print(f"| Two with one core each, {how} split | {rate:.0f} | {rate / alone:.0%} |", flush=True)


if __name__ == "__main__":
    main()
