package model

import (
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/packed"
)

// Batch is one micro-batch, and its place in the run.
type Batch struct {
	Rows     []packed.Row
	Step     int
	FirstRow int  // among the step's rows
	Dropout  bool // off for measuring
}

// Tokens is N.
func (b Batch) Tokens() int { return packed.Inputs(b.Rows) }

// inputs returns the ids that the model reads, cut wherever a row or a document starts.
func (b Batch) inputs() (ids []int32, pieces []device.Piece) {
	for _, row := range b.Rows {
		for i, token := range row[:len(row)-1] {
			if i == 0 || token&packed.Opens != 0 {
				pieces = append(pieces, device.Piece{})
			}
			pieces[len(pieces)-1].Len++
			ids = append(ids, token.ID())
		}
	}
	return ids, pieces
}

// Targets returns the token that each input should predict, or −1 for none.
func (b Batch) Targets() []int32 {
	var targets []int32
	for _, row := range b.Rows {
		for _, token := range row[1:] {
			id := token.ID()
			if !token.Target() {
				id = -1
			}
			targets = append(targets, id)
		}
	}
	return targets
}

// dice gives each stream's tokens their dropout keys. A key depends on the seed, step, row,
// stream and place in the row alone, so that no layout or restart changes a mask.
func (b Batch) dice(seed int64, streams Range) []uint32 {
	mix := func(key uint32, n int) uint32 { return device.Hash(key + uint32(n+1)*device.HashStep) }
	step := mix(mix(mix(0, int(seed>>32)), int(seed)), b.Step)
	keys := make([]uint32, 0, streams.Len*b.Tokens())
	for stream := streams.First; stream < streams.End(); stream++ {
		for i, row := range b.Rows {
			key := mix(mix(step, b.FirstRow+i), stream)
			for t := range len(row) - 1 {
				keys = append(keys, mix(key, t))
			}
		}
	}
	return keys
}
