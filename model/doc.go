// Package model is ND-LoRA: settings, frozen weights, the adapter, the forward and
// backward passes, the losses, AdamW and decoding. It is written once, by hand, over
// package device, and knows nothing of ranks.
//
// Open checks a model folder, and Load puts it on a device as a Backbone. For training,
// New adds the adapter with its optimizer state, and package shard strings the stages
// together: Streams, then Head and Barlow. For inference, NewDecoder adds an Adapter
// and a cache of keys and values.
//
// The letters are those of package device, with L layers and rank r.
package model
