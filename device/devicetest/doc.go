// Package devicetest is the conformance suite of package device: a back end is
// right if it passes [Run]. It imports nothing else of ndl.
//
// Each operation is compared with a plain float64 reference, and this package's own
// tests compare each backward reference with finite differences of its forward one.
// Every case runs on contiguous tensors, and twice on strided views, where it must
// give the same bits both times. Outputs start as NaN unless the operation adds to
// them, and NaN surrounds every tensor, so that a stray read spoils a result and a
// stray write is seen. Inputs must come back unchanged.
package devicetest
