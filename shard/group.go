package shard

import "github.com/ndlora/ndl/device"

// Group is a set of ranks that compute together. Every member makes the same calls in
// the same order, from its device's goroutine, on contiguous tensors.
//
// A call takes its place among the device's operations and may return before it is done.
// A Group is made with a context: when that ends, all its work is given up, so that neither
// a call nor the device stays blocked. After a failure every call returns an error.
type Group interface {
	// AllReduce replaces an F32 tensor by its sum over the group, the same bits on every rank.
	AllReduce(t device.Tensor) error
	// AllToAll delivers send[i] to rank i and fills receive[i] from it, this rank included.
	AllToAll(receive, send []device.Tensor) error
	// Wait returns nil once every call so far has ended whole.
	Wait() error
	// Close releases the group without waiting for the other ranks.
	Close() error
}

// Alone is the Group of one device.
func Alone(d device.Device) Group { return alone{d} }

type alone struct{ d device.Device }

func (alone) AllReduce(device.Tensor) error { return nil }
func (g alone) Wait() error                 { return g.d.Sync() }
func (alone) Close() error                  { return nil }

func (g alone) AllToAll(receive, send []device.Tensor) error {
	g.d.Copy(receive[0], send[0])
	return nil
}
