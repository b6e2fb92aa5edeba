// Package worker lends a machine's devices to a coordinator. It decides nothing: each device
// has a goroutine that carries out the coordinator's orders in turn.
//
// A worker outlives its connections. When it is evicted or its coordinator goes away, it keeps
// the model and the training state on its devices, and joins again as a new member.
package worker
