// Package export writes an adapter in a form that Hugging Face's libraries load, with
// the logits that ndl computes: a PEFT adapter for one stream, and for any number a
// whole model whose code, modeling_ndlora.py, lies in its folder.
//
// It imports model, and uses no device.
package export
