// Package cpu is the device that every machine has: its processor's cores, in
// bf16 or fp32, without cgo. It imports nothing of ndl but package device.
//
// Each operation is written once, over a table of kernels that Open picks for
// the processor. The environment variable NDL_CPU names the best table allowed:
// portable, avx2, avx512 or avx512bf16.
//
// An operation is done when its call returns. It runs on up to GOMAXPROCS cores,
// and its result does not depend on how many: work is only ever divided between
// outputs, or in a way that the shapes alone decide.
package cpu
