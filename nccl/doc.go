// Package nccl joins GPUs into a group over NVIDIA's collective library, which it loads at
// first use, so that one GPU needs no NCCL. All but this comment needs the cuda build tag.
// It imports device alone.
//
// Rank 0 calls NewID and hands the result to the others; then all call Join, each from its
// device's goroutine. A rank that joins several groups joins them in the same order as its peers.
//
// NCCL has no time-outs: a collective whose peer has died blocks the stream for ever. So a
// Group lives under a context, and a goroutine of its own aborts it when that ends. An abort
// may wait for all the work on its GPU, so the groups of one device should share a context,
// and that should end before they are closed.
package nccl
