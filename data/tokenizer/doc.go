// Package tokenizer is byte-level BPE, read from a model's tokenizer.json. It gives exactly
// the ids of Hugging Face tokenizers for the pipelines of Qwen, SmolLM2, Llama 3 and GPT-2,
// and refuses any other feature by name.
//
// Text passes through four stages: added tokens are picked out (added.go), the rest is
// normalized (nfc.go) and split into pieces (split.go), and each piece is merged (bpe.go).
// The package imports nothing else of ndl.
package tokenizer
