#!/usr/bin/env bash
# Runs every benchmark of docs/performance.md, for `make bench`. Nothing else should be running.
# DATA holds tasks/, a --data-dir with the twelve benchmarks' rows, and corpus/pile_val_512.jsonl.zst, some of the Pile.
set -euo pipefail
cd "$(dirname "$0")/.."

data=${DATA:-../shared/data}
tasks=$data/tasks
[ -d "$tasks" ] || { echo "$tasks is missing: set DATA as the top of $0 describes" >&2; exit 1; }
model=$("$(dirname "$PYTHON")/hf" download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' --include model.safetensors)

go_bench() { go test -run '^$' -bench "$@"; }

plan() { ndl-coord plan --model "reference/shapes/$1" "${@:2}"; }

go_bench Peak ./device/cpu/internal/kernel
"$PYTHON" bench/training.py
go_bench Train/bf16 ./device/cpu
plan qwen2.5-0.5b --devices 1 --memory 8GB
plan qwen2.5-7b --devices 1 --memory 80GB
plan qwen2.5-0.5b --devices 8 --speed 80000
plan qwen2.5-0.5b --devices 32 --speed 80000
"$PYTHON" bench/commands.py --model "$model" --data-dir "$tasks"
"$PYTHON" bench/evaluation.py --model "$model" --data-dir "$tasks"
"$PYTHON" bench/decoding.py --model "$model"
"$PYTHON" bench/tokenizing.py "$model" "$data/corpus/pile_val_512.jsonl.zst"
NDL_BENCH_TOKENIZER=$model go_bench . ./data/tokenizer ./data
go_bench Report ./eval/report
go_bench Step ./coordinator
go_bench Recovery -benchtime 3x ./e2e
NDL_BENCH_ARGS="--model $model --data $PWD/testdata/models/sample.txt --seq-len 256 --batch 2 --micro-batch 1" \
	go_bench UsefulTime -benchtime 5x ./e2e
