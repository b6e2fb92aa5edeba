name: capitals
category: knowledge
kind: generate
data: capitals.csv
instruction: "Name the capital.\n\n"
prompt: "Country: {country}\nCapital:"
answer: capital
shots: 2
max_tokens: 8
---
name: capitals_choice
kind: choice
data: capitals.csv
prompt: "The capital of {country} is"
choices: ["{capital}", "{largest}"]
answer: capital
---
name: capitals_text
kind: perplexity
data: capitals.csv
prompt: "The capital of {country} is {capital}, and its largest city is {largest}."
