// Package shard spreads a training step over devices. It imports model and device.
//
// Plan lays ranks out in teams. A team of G ranks shares each of its micro-batches, and
// each rank runs some of the P streams. One device is a team of one, and takes the same
// path as sixty-four. On each rank's own goroutine, the order of calls is:
//
//	NewTrainer, Restore or Load  once
//	Seat, perhaps Seed           whenever the layout changes
//	Gradient, then Apply         for each step; Apply only once all ranks have the gradient
package shard
