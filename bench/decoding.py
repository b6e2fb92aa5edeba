"""Time greedy decoding on the CPU: `ndl serve` beside llama.cpp and transformers, by streams and by clients.

    python bench/decoding.py --model MODEL_FOLDER

ndl and ndl-coord must be on PATH, and llama.cpp is timed if llama-server is. A rate is generated
tokens over the time of whole requests, prompt and HTTP included; llama-bench has neither, and
does not sample. The contestants take turns, and each one's best round counts.

Build llama.cpp for the machine itself (-DGGML_NATIVE=ON): conda-forge's 9222 has no AVX, and is many times slower.
"""

import argparse
import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

THREADS = str(len(os.sched_getaffinity(0)))
CLIENTS = 16
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PROMPTS = ([first, *range(300, 307)] for first in itertools.count(400))  # no two begin alike, so no cache helps

Contestant = Callable[[], float]  # one round, in tokens a second


@contextmanager
def server(*command: str | Path) -> Iterator[str]:
    """Runs a command with a free port in place of PORT, and gives its address once it is well."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    words = [str(word).replace("PORT", port) for word in command]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                try:
                    DIRECT.open(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.1)
            else:
                log.seek(0)
                raise SystemExit(f"{words[0]} did not start:\n{log.read()}")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def complete(url: str, **fields: Any) -> dict[str, Any]:
    body = json.dumps({"temperature": 0, "ignore_eos": True} | fields).encode()
    with DIRECT.open(urllib.request.Request(f"{url}/v1/completions", body, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)


def served(url: str, clients: int, **fields: Any) -> float:
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        answers = list(pool.map(lambda prompt: complete(url, prompt=prompt, **fields), itertools.islice(PROMPTS, clients)))
        return sum(answer["usage"]["completion_tokens"] for answer in answers) / (time.perf_counter() - start)


def ndl(args: argparse.Namespace, stack: ExitStack, scratch: Path) -> tuple[str, dict[str, Contestant]]:
    common = ["--cpu", "--model", str(args.model), "--precision", args.precision]
    train = ["ndl-coord", "up", "--local", "--listen", "127.0.0.1:0", "--out", str(scratch / "four"), *common]
    (scratch / "text.txt").write_text(__doc__)
    train += ["--data", str(scratch / "text.txt"), "--streams=4", "--steps=1", "--seq-len=16", "--batch=1", "--micro-batch=1"]
    subprocess.run(train, check=True, capture_output=True)
    url = stack.enter_context(server("ndl", "serve", "--listen", "127.0.0.1:PORT", "--adapter", scratch / "four", *common))
    base, four = (partial(served, url, model=name, max_tokens=args.tokens) for name in (args.model.name, "four"))
    return url, {
        "ndl": partial(base, 1),
        "ndl, P = 4": partial(four, 1),
        "ndl, sampling": partial(base, 1, temperature=1, top_p=0.95),
        "ndl, 16 clients": partial(base, CLIENTS),
        "ndl, P = 4, 16 clients": partial(four, CLIENTS),
    }


def llama_cpp(args: argparse.Namespace, stack: ExitStack, scratch: Path, ours: str) -> dict[str, Contestant]:
    from to_gguf import convert

    convert(args.model, scratch / "model.gguf", args.precision)
    common = ["--model", str(scratch / "model.gguf"), "--threads", THREADS]
    room = ["--parallel", "1", "--ctx-size", str(args.tokens + 256)]
    url = stack.enter_context(server("llama-server", "--host", "127.0.0.1", "--port", "PORT", *room, *common))
    check = {"model": args.model.name, "prompt": "One, two, three, four,", "max_tokens": 6}
    if len(texts := {complete(at, **check)["choices"][0]["text"] for at in (url, ours)}) > 1:
        raise SystemExit(f"llama.cpp and ndl do not run the same model: {texts}")

    def bare() -> float:
        command = ["llama-bench", *common, "-p", "0", "-n", str(args.tokens), "-r", "1", "-o", "json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0]["avg_ts"]

    return {"llama-bench": bare, "llama-server": partial(served, url, 1, max_tokens=args.tokens)}


def transformers(args: argparse.Namespace) -> dict[str, Contestant]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype={"bf16": torch.bfloat16, "fp32": torch.float32}[args.precision])

    def generate() -> float:
        ids = torch.tensor([next(PROMPTS)])
        start = time.perf_counter()
        model.generate(ids, attention_mask=ids > 0, do_sample=False, min_new_tokens=args.tokens, max_new_tokens=args.tokens)
        return args.tokens / (time.perf_counter() - start)

    return {"transformers": generate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=lambda name: Path(name).absolute(), required=True, help="a model's folder")
    parser.add_argument("--precision", default="bf16", choices=["bf16", "fp32"])
    parser.add_argument("--tokens", type=int, default=64, help="of each reply")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="time ndl alone")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, contestants = ndl(args, stack, scratch)
        if not args.no_peers:
            if shutil.which("llama-server"):
                contestants |= llama_cpp(args, stack, scratch, url)
            contestants |= transformers(args)
        rounds = [{name: run() for name, run in contestants.items()} for _ in range(args.rounds)]
    rates = {name: max(one[name] for one in rounds) for name in contestants}
    if args.json:
        print(json.dumps(rates))
        return
    print(f"{'':26}{'tokens/s':>9}{'× ndl':>7}")
    for name, rate in rates.items():
        print(f"{name:26}{rate:9.1f}{rate / rates['ndl']:7.2f}")


if __name__ == "__main__":
    main()
