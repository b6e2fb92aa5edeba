// Package serve turns prompts into text, and offers that over HTTP as the OpenAI API.
//
// A Generator adds a model's Language, sampling, stop strings and decoding to package infer's
// engine, which does the batching. NewServer puts the API in front of one. The package also
// imports the tokenizer, the chat templates and the router.
package serve
