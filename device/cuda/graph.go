//go:build cuda

package cuda

import (
	"fmt"

	"github.com/ndlora/ndl/device"
)

// recording is what is known of the work that Repeat runs under one key.
type recording struct {
	outline outline
	needs   []func(*arrangement) // what the host must do for each arrangement, which no graph holds
	graph   graph                // absent until the second run
}

// Repeat implements device.Queue. The first run is an ordinary one, since it may compile kernels, time
// products and grow the scratch, which a capture forbids. The second is captured, and later ones replay it.
func (d *Device) Repeat(key any, tokens device.Tokens, work func()) {
	if !d.useGraphs {
		work()
		return
	}
	a := tokens.(*arrangement)
	if r := d.recordings[key]; r != nil && r.outline == a.outline {
		for _, need := range r.needs {
			need(a)
		}
	} else {
		d.forget(key)
	}
	// A need that grew the scratch has made the device forget.
	r := d.recordings[key]
	if r == nil {
		d.rehearsal = &recording{outline: a.outline}
		d.recordings[key] = d.rehearsal
		work()
		d.rehearsal = nil
		return
	}
	if r.graph.absent() {
		r.graph = d.capture(work)
	}
	d.queued += tickEvery / 4 // it stands for many operations
	d.queue("launching a graph", func() error { return r.graph.launch(d.stream) })
}

// need does the part of an operation that depends on more of an arrangement than its outline.
// It does it again before each replay, so it must do nothing the second time for one arrangement.
func (d *Device) need(a *arrangement, do func(*arrangement)) {
	if d.rehearsal != nil {
		d.rehearsal.needs = append(d.rehearsal.needs, do)
	}
	do(a)
}

func (d *Device) capture(work func()) graph {
	if d.Sync() != nil { // a graph takes memory, so making one may wait for the whole GPU
		return graph{}
	}
	g, err := captureGraph(d.stream, func() {
		d.capturing = true
		work()
		d.capturing = false
	})
	if d.fail("making a graph", err); d.err != nil {
		d.err = fmt.Errorf("%w (NDL_CUDA_GRAPHS=0 runs without graphs)", d.err)
	}
	return g
}

func (d *Device) forget(key any) {
	if r := d.recordings[key]; r != nil {
		d.fail("destroying a graph", r.graph.destroy())
		delete(d.recordings, key)
	}
}

// forgetGraphs comes before anything that a graph may hold, or that a capture counts on, goes away.
func (d *Device) forgetGraphs() {
	for key := range d.recordings {
		d.forget(key)
	}
}
