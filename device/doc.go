// Package device is the boundary between the model and the hardware: about
// twenty layer-sized operations on matrices. It imports nothing else of ndl.
// Packages cpu and cuda implement it, and devicetest holds them to one contract.
//
// One goroutine, locked to its thread, opens a device and makes every call but
// Progress. Operations take effect in order, perhaps after they return. The first
// failure is held, turns later operations into no-ops and comes out of Sync.
//
// Outputs come first in every signature. An operation overwrites them unless it
// says "+=". Arithmetic and sums are float32 whatever the tensors hold, and the
// same inputs give the same bits on every run. Any tensor may be a strided view
// unless it is called contiguous, and an absent tensor is the zero Tensor.
//
// A tensor with no stated type holds the device's Precision. The letters are:
//
//	S  streams on this device      P  streams in all
//	N  tokens of one stream        d  hidden size
//	H  query heads                 K  key and value heads
//	h  size of a head              V  vocabulary
//
// A matrix of S·N rows holds all of the first stream's tokens, then the second's.
// One of P·d columns holds the streams side by side.
package device
