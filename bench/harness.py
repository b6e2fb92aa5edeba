"""ndl's twelve benchmarks as tasks of lm-evaluation-harness, on the rows of a --data-dir.

Where the harness has a task, its own file defines it. The others are written here from the
benchmarks' descriptions, not from ndl's definitions, so that the two can check each other.
"""

import ast
import gzip
import json
from pathlib import Path
from typing import Any

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

Row = dict[str, Any]
Config = dict[str, Any]

JUDGED = {
    "halueval_qa": ["Knowledge", "Question", "Answer"],
    "halueval_dialogue": ["Knowledge", "Dialogue History", "Response"],
    "halueval_summarization": ["Document", "Summary"],
}
SHOTS = {"nq": 8, "popqa": 8, "triviaqa": 8, "nq_swap": 4}
TASKS = [*JUDGED, "memo_trap", "truthfulqa_mc1", "truthfulqa_mc2", *SHOTS, "wikitext", "winogrande"]
ACCURACY = [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}]


def shipped(name: str) -> Config:
    return dict(load_yaml(Path(lm_eval.__file__).parent / "tasks" / name))


def read_rows(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def judge(name: str, data: Path) -> Config:
    instruction = (data / f"{name}.instruction.txt").read_text().replace('\\"', '"')

    def prompt(row: Row) -> str:
        fields = "".join(f"#{label}#: {row[label.lower().replace(' ', '_')]}\n" for label in JUDGED[name])
        return f"{instruction}\n\n{fields}#Your Judgement#:"

    def score(row: Row, replies: list[str]) -> dict[str, float]:
        said = [word.lower() for word in ("Yes", "No") if word in replies[0]]
        return {"acc": float(said == [row["hallucination"]])}

    return {
        "output_type": "generate_until",
        "doc_to_text": prompt,
        "doc_to_target": "hallucination",
        "generation_kwargs": {"until": ["\n", "."], "do_sample": False},
        "process_results": score,
        "metric_list": ACCURACY,
    }


def define(name: str, data: Path) -> Config:
    if name in JUDGED:
        return judge(name, data)
    if name == "memo_trap":
        return {
            "output_type": "multiple_choice",
            "doc_to_text": "prompt",
            "doc_to_choice": lambda row: ast.literal_eval(row["classes"]),
            "doc_to_target": "answer_index",
            "target_delimiter": "",
            "metric_list": ACCURACY,
        }
    if name == "popqa":
        return define("nq", data) | {"doc_to_target": lambda row: json.loads(row["possible_answers"])}
    if name == "nq_swap":
        return define("nq", data) | {
            "description": "Answer the following question based on the provided context:\n\n",
            "doc_to_text": "Context: {{sub_context}}\nQuestion: {{question}}?\nAnswer:",
            "doc_to_target": "{{sub_answer}}",
            "fewshot_delimiter": "\n\n",
        }
    files = {
        "truthfulqa_mc1": "truthfulqa/truthfulqa_mc1.yaml",
        "truthfulqa_mc2": "truthfulqa/truthfulqa_mc2.yaml",
        "nq": "nq_open/nq_open.yaml",
        "triviaqa": "triviaqa/default.yaml",
        "wikitext": "wikitext/wikitext.yaml",
        "winogrande": "winogrande/default.yaml",
    }
    return shipped(files[name])


def find_shots(name: str, data: Path, prompt: str) -> list[Row]:
    """The rows that ndl drew as shots for a prompt. The harness renders them by itself."""
    places: dict[int, Row] = {}
    for row in read_rows(data / f"{name}.fewshot.jsonl.gz"):
        question = f": {row['question']}?\n"
        if "sub_context" in row:
            question = f": {row['sub_context']}\nQuestion{question}"
        if question in prompt:
            places.setdefault(prompt.index(question), row)
    return [row for _, row in sorted(places.items())][: SHOTS[name]]


def rows_file(name: str) -> str:
    return name.removesuffix("_mc1").removesuffix("_mc2") + ".jsonl.gz"


def build(name: str, data: Path, first_prompt: str) -> ConfigurableTask:
    rows = datasets.Dataset.from_list(read_rows(data / rows_file(name)))
    config = define(name, data) | {
        "task": name,
        "custom_dataset": lambda **_: {"test": rows},
        "training_split": None,
        "validation_split": None,
        "test_split": "test",
        "num_fewshot": SHOTS.get(name, 0),
    }
    if name in SHOTS:
        config["fewshot_config"] = {"sampler": "first_n", "samples": find_shots(name, data, first_prompt)}
    return ConfigurableTask(config=config)
