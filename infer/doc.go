// Package infer runs a model for whoever asks: it scores text and generates it.
//
// An [Engine] owns one device, a backbone and a decoder for each adapter. Requests come
// from any goroutine and join a running batch: each step takes one token of every sequence
// that is being generated, and fills up with the next prompts. A request takes its room in
// the cache of keys and values when it joins, waits in line while there is none, and gives
// it back when it ends. Prompts that begin alike share the cache of that beginning.
//
// The package knows tokens and no text. It imports device and model.
package infer
