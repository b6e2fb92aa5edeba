// Package chat renders conversations with a model's chat template, to the ids that
// transformers gives, and marks the replies among them.
//
// It differs from transformers on purpose in one way: only the template can write a special
// token. What a message spells stays text, so no message can end its turn or open another.
//
// The package imports data/tokenizer and packed, and nothing else of ndl.
package chat
