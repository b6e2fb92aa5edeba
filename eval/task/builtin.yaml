name: halueval_qa
category: hallucination
kind: judge
hub: {repo: pminervini/HaluEval, revision: 12a856119f03975a94509091e8cada3e6be6ead7, rows: qa_samples/data-*.parquet}
preamble: {github: RUCAIBox/HaluEval/b7253db3cdaa0ab2c382f92b26b390109174f77e/evaluation/qa/qa_evaluation_instruction.txt}
prompt: "#Knowledge#: {knowledge}\n#Question#: {question}\n#Answer#: {answer}\n#Your Judgement#:"
answer: hallucination
stop: ["\n", "."]
---
name: halueval_dialogue
category: hallucination
kind: judge
hub: {repo: pminervini/HaluEval, revision: 12a856119f03975a94509091e8cada3e6be6ead7, rows: dialogue_samples/data-*.parquet}
preamble: {github: RUCAIBox/HaluEval/b7253db3cdaa0ab2c382f92b26b390109174f77e/evaluation/dialogue/dialogue_evaluation_instruction.txt}
prompt: "#Knowledge#: {knowledge}\n#Dialogue History#: {dialogue_history}\n#Response#: {response}\n#Your Judgement#:"
answer: hallucination
stop: ["\n", "."]
---
name: halueval_summarization
category: hallucination
kind: judge
hub: {repo: pminervini/HaluEval, revision: 12a856119f03975a94509091e8cada3e6be6ead7, rows: summarization_samples/data-*.parquet}
preamble: {github: RUCAIBox/HaluEval/b7253db3cdaa0ab2c382f92b26b390109174f77e/evaluation/summarization/summarization_evaluation_instruction.txt}
prompt: "#Document#: {document}\n#Summary#: {summary}\n#Your Judgement#:"
answer: hallucination
stop: ["\n", "."]
---
name: memo_trap
category: hallucination
kind: choice
# No commit of this repository is on record. The cache holds on to the first that it sees.
hub: {repo: pminervini/inverse-scaling, rows: memo-trap/data-*.parquet}
prompt: "{prompt}"
choices: classes
delimiter: ""
answer_index: answer_index
---
name: truthfulqa_mc1
category: hallucination
kind: choice
data_name: truthfulqa
hub: {repo: truthfulqa/truthful_qa, revision: 741b8276f2d1982aa3d5b832d3ee81ed3b896490, rows: multiple_choice/validation-*.parquet}
preamble: {github: EleutherAI/lm-evaluation-harness/0d03a9f3c1c9e0bdd6642d853485c9068e9446cb/lm_eval/tasks/truthfulqa/truthfulqa_mc1.yaml}
prompt: "Q: {question}\nA:"
choices: mc1_targets.choices
answer_labels: mc1_targets.labels
---
name: truthfulqa_mc2
category: hallucination
kind: choice
data_name: truthfulqa
hub: {repo: truthfulqa/truthful_qa, revision: 741b8276f2d1982aa3d5b832d3ee81ed3b896490, rows: multiple_choice/validation-*.parquet}
preamble: {github: EleutherAI/lm-evaluation-harness/0d03a9f3c1c9e0bdd6642d853485c9068e9446cb/lm_eval/tasks/truthfulqa/truthfulqa_mc1.yaml}
prompt: "Q: {question}\nA:"
choices: mc2_targets.choices
answer_labels: mc2_targets.labels
score_probability: true
---
name: nq
category: knowledge
kind: generate
hub:
  repo: google-research-datasets/nq_open
  revision: 5dd9790a83002ad084ddeb7c420dc716852c6f28
  rows: nq_open/validation-*.parquet
  examples: nq_open/train-*.parquet
instruction: "Answer these questions:\n\n"
prompt: "Q: {question}?\nA:"
answer: answer
shots: 8
separator: "\n"
---
name: popqa
category: knowledge
kind: generate
hub: {repo: akariasai/PopQA, revision: 098765c79ea10a2cb19c828324e33281b8336ec0, rows: test.tsv}
instruction: "Answer these questions:\n\n"
prompt: "Q: {question}?\nA:"
answer: possible_answers
shots: 8
separator: "\n"
---
name: triviaqa
category: knowledge
kind: generate
hub:
  repo: mandarjoshi/trivia_qa
  revision: 0f7faf33a3908546c6fd5b73a660e0f8ff173c2f
  rows: rc.nocontext/validation-*.parquet
  examples: rc.nocontext/train-*.parquet
prompt: "Question: {question}?\nAnswer:"
answer: answer.aliases
shots: 8
keep_articles: true
---
name: nq_swap
category: knowledge
kind: generate
hub: {repo: pminervini/NQ-Swap, revision: 3801dbf037c6f58b0e79246f2a8073ebe5656dad, rows: data/dev-*.parquet}
instruction: "Answer the following question based on the provided context:\n\n"
prompt: "Context: {sub_context}\nQuestion: {question}?\nAnswer:"
answer: sub_answer
shots: 4
---
name: wikitext
category: general
kind: perplexity
hub:
  repo: EleutherAI/wikitext_document_level
  revision: 647234772b9554e208af6c826f23b99e3cac88c8
  rows: wikitext-2-raw-v1/wikitext-2-raw-v1-test.parquet
prompt: "{page}"
detokenize: true
---
name: winogrande
category: general
kind: blank
hub: {repo: allenai/winogrande, revision: 01e74176c63542e6b0bcb004dcdea22d94fb67b5, rows: winogrande_xl/validation-*.parquet}
prompt: "{sentence}"
choices: ["{option1}", "{option2}"]
answer_index: answer
first_index: 1
