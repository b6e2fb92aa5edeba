#!/usr/bin/env bash
# Runs every benchmark of docs/performance.md, for `make bench`. Nothing else should be running.
# TASKS is a --data-dir with the twelve benchmarks' rows.
set -euo pipefail
cd "$(dirname "$0")/.."

tasks=${TASKS:-../shared/data/tasks}
[ -d "$tasks" ] || { echo "$tasks is missing: set TASKS to a folder of benchmark rows, as docs/evaluation.md describes" >&2; exit 1; }
model=$("$(dirname "$PYTHON")/hf" download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' --include model.safetensors)

go_bench() { go test -run '^$' -bench "$@"; }

go_bench Peak ./device/cpu/internal/kernel
"$PYTHON" bench/training.py
"$PYTHON" bench/commands.py --model "$model" --data-dir "$tasks"
"$PYTHON" bench/evaluation.py --model "$model" --data-dir "$tasks"
"$PYTHON" bench/decoding.py --model "$model"
NDL_PYTHON=$PYTHON NDL_BENCH_TOKENIZER=$model go_bench . ./data/tokenizer ./data
go_bench Report ./eval/report
go_bench Step ./coordinator
go_bench Recovery -benchtime 3x ./e2e
go_bench UsefulTime -benchtime 3x ./e2e
