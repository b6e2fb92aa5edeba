package cluster

import (
	"context"
	"slices"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/shard"
)

// Group makes a device one rank of the mesh, for collectives that pass through host memory.
// Closing the group closes the mesh.
func (m *Mesh) Group(d device.Device) shard.Group { return &group{mesh: m, device: d} }

type group struct {
	mesh    *Mesh
	device  device.Device
	in, out []byte // kept between calls, so that a step allocates little
	err     error
}

// AllReduce has each rank sum one part of the tensor and then hand it round. So a rank sends
// 2(n−1)/n of the tensor, which is the least possible, and each sum is computed only once.
func (g *group) AllReduce(t device.Tensor) error {
	n, rank := len(g.mesh.peers), g.mesh.rank
	if g.Wait() != nil || n == 1 {
		return g.err
	}
	whole := grow(&g.out, t.Bytes())
	if g.err = g.device.Read(whole, t); g.err != nil {
		return g.err
	}
	parts, terms := make([][]byte, n), make([][]byte, n)
	for i := range parts {
		parts[i] = whole[4*(i*t.Len()/n) : 4*((i+1)*t.Len()/n)]
	}
	mine := parts[rank]
	space := grow(&g.in, n*len(mine))
	for i := range terms {
		if i != rank {
			terms[i] = space[i*len(mine):][:len(mine)]
		}
	}
	if g.err = g.mesh.Exchange(terms, parts); g.err != nil {
		return g.err
	}
	sum := device.Values[float32](mine)
	for _, term := range terms {
		for j, v := range device.Values[float32](term) {
			sum[j] += v
		}
	}
	parts[rank] = nil
	if g.err = g.mesh.Exchange(parts, slices.Repeat([][]byte{mine}, n)); g.err == nil {
		g.device.Write(t, whole)
	}
	return g.err
}

func (g *group) AllToAll(receive, send []device.Tensor) error {
	if g.Wait() != nil {
		return g.err
	}
	rank := g.mesh.rank
	if send[rank].Len() > 0 {
		g.device.Copy(receive[rank].Reshape(send[rank].Rows, send[rank].Cols), send[rank])
	}
	in, out := stage(&g.in, receive, rank), stage(&g.out, send, rank)
	for i, raw := range out {
		if len(raw) > 0 {
			if g.err = g.device.Read(raw, send[i]); g.err != nil {
				return g.err
			}
		}
	}
	if g.err = g.mesh.Exchange(in, out); g.err != nil {
		return g.err
	}
	for i, raw := range in {
		if len(raw) > 0 {
			g.device.Write(receive[i], raw)
		}
	}
	return nil
}

func (g *group) Wait() error {
	if g.err == nil {
		g.err = context.Cause(g.mesh.ctx)
	}
	return g.err
}

func (g *group) Close() error {
	g.mesh.Close()
	return nil
}

// stage cuts from buffer room for every tensor but this rank's own.
func stage(buffer *[]byte, tensors []device.Tensor, rank int) [][]byte {
	total := -tensors[rank].Bytes()
	for _, t := range tensors {
		total += t.Bytes()
	}
	space, pieces := grow(buffer, total), make([][]byte, len(tensors))
	for i, t := range tensors {
		if i != rank {
			pieces[i], space = space[:t.Bytes()], space[t.Bytes():]
		}
	}
	return pieces
}

func grow(buffer *[]byte, size int) []byte {
	if len(*buffer) < size {
		*buffer = make([]byte, size)
	}
	return (*buffer)[:size]
}
