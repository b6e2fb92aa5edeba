package shard

import (
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/model"
)

// exchange turns "my streams, all tokens" into "all streams, my share of the tokens",
// and back. Like a device, it holds its first error.
type exchange struct {
	d     device.Device
	group Group
	team  []Seat
	me    int
	err   error

	outbound device.Tensor // [N, S·d]: my streams side by side, so that each rank's share is contiguous
	inbound  device.Tensor // room for [n, P·d]: each rank's streams for my share, rank after rank
}

// share is the tokens, out of n, whose losses a rank takes.
func (x *exchange) share(n, rank int) model.Range { return model.Share(n, rank, len(x.team)) }

// gather fills wide [n, P·d] from each rank's tall [S·N, d].
func (x *exchange) gather(wide, tall device.Tensor) {
	mine, theirs := x.parts(tall)
	x.overStreams(tall, func(stream, staged device.Tensor) { x.d.Copy(staged, stream) })
	x.allToAll(theirs, mine)
	x.overRanks(wide, theirs, func(columns, staged device.Tensor) { x.d.Copy(columns, staged) })
}

// scatter is gather's inverse.
func (x *exchange) scatter(tall, wide device.Tensor) {
	mine, theirs := x.parts(tall)
	x.overRanks(wide, theirs, func(columns, staged device.Tensor) { x.d.Copy(staged, columns) })
	x.allToAll(mine, theirs)
	x.overStreams(tall, func(stream, staged device.Tensor) { x.d.Copy(stream, staged) })
}

// parts views, for each rank, my streams over its tokens and its streams over mine.
func (x *exchange) parts(tall device.Tensor) (mine, theirs []device.Tensor) {
	d, tokens := tall.Cols, tall.Rows/x.team[x.me].Streams.Len
	n := x.share(tokens, x.me).Len
	inbound := x.inbound.Reshape(x.inbound.Len()/d, d)
	for rank, seat := range x.team {
		share := x.share(tokens, rank)
		mine = append(mine, x.outbound.Slice(share.First, share.Len))
		theirs = append(theirs, inbound.Slice(seat.Streams.First*n, seat.Streams.Len*n).Reshape(n, seat.Streams.Len*d))
	}
	return mine, theirs
}

func (x *exchange) overStreams(tall device.Tensor, move func(stream, staged device.Tensor)) {
	streams := x.team[x.me].Streams.Len
	for s := range streams {
		stream := tall.Part(s, streams)
		move(stream, x.outbound.Slice(0, stream.Rows).Columns(s*tall.Cols, tall.Cols))
	}
}

func (x *exchange) overRanks(wide device.Tensor, theirs []device.Tensor, move func(columns, staged device.Tensor)) {
	first := 0
	for _, staged := range theirs {
		move(wide.Columns(first, staged.Cols), staged)
		first += staged.Cols
	}
}

func (x *exchange) allToAll(receive, send []device.Tensor) {
	if x.err == nil {
		x.err = x.group.AllToAll(receive, send)
	}
}

// total is the team's model.Total.
func (x *exchange) total(partial device.Tensor) {
	if x.err == nil {
		x.err = x.group.AllReduce(partial)
	}
}
