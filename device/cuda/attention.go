//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"math"

	"github.com/ndlora/ndl/device"
)

const (
	maxHeadDim   = 128 // the largest head whose sums fit in registers
	mergeThreads = 512
)

// arrangement is the device.Tokens of this package.
type arrangement struct {
	outline    outline
	lengths    []int
	tokens     device.Tensor // I32 [N, 2]: the position and the slot
	past       device.Tensor // spans
	pastBounds []int
	positions  int // the angles that it needs
	slots      int // the size of cache that it needs

	// Tasks are listed on first use and serve every layer.
	forward, backward     geometry
	queries, keys, merges device.Tensor
}

func (a *arrangement) Len() int { return a.tokens.Rows }

// Arrange implements device.Layers.
func (d *Device) Arrange(pieces []device.Piece) device.Tokens {
	a := &arrangement{}
	var tokens [][2]int32
	for _, piece := range pieces {
		for i := range piece.Len {
			tokens = append(tokens, [2]int32{int32(piece.Position + i), int32(piece.Slot + i)})
		}
		a.lengths = append(a.lengths, piece.Len)
		a.positions = max(a.positions, piece.Position+piece.Len)
		a.slots = max(a.slots, piece.Slot+piece.Len)
		for _, past := range piece.Past {
			a.slots = max(a.slots, past.Start+past.Len)
		}
	}
	d.outline = d.outline.next(len(tokens), len(pieces))
	a.outline = d.outline
	spans, bounds := pastSpans(pieces)
	a.tokens, a.past, a.pastBounds = upload(d, &d.lists.tokens, tokens), upload(d, &d.lists.past, spans), bounds
	return a
}

// Rotate implements device.Layers.
func (d *Device) Rotate(x, angles device.Tensor, tokens device.Tokens, inverse bool) {
	a, half, sign := tokens.(*arrangement), angles.Cols/2, float32(1)
	if inverse {
		sign = -1
	}
	d.need(a, func(a *arrangement) {
		if a.positions > angles.Rows {
			d.fail("RoPE", fmt.Errorf("position %d is past the %d that have angles", a.positions-1, angles.Rows))
		}
	})
	width := widest(half, x, angles)
	d.launch(kernel{vectorized("pointwise.cu", width), "rotate"}, covering(x.Len()/2/width), x.Rows, x.Cols/2,
		narrow(x), wide(angles), angles.Columns(half, half), half, whole(a.tokens), a.Len(), sign)
}

// attentionArguments mirrors Attention in attention.cuh.
type attentionArguments struct {
	QKV, PrefixK, PrefixV, Cache            matrix
	Past                                    address
	Streams, KVHeads, Tokens, Prefix, Slots int32
	Scale                                   float32
}

// attending is a call to Attend or AttendBackward.
type attending struct {
	geometry
	*arrangement
	args attentionArguments
}

// prepare checks a call and lists its query tasks. It reports whether there is anything to do.
func (d *Device) prepare(qkv device.Tensor, a device.Attention, others ...device.Tensor) (call attending, ok bool) {
	if a.HeadDim%vector != 0 || a.HeadDim > maxHeadDim {
		d.fail("attention", fmt.Errorf("head_dim is %d, and GPUs take multiples of %d up to %d: pass --cpu for this model", a.HeadDim, vector, maxHeadDim))
	}
	d.requireVectors("attention", append(others, qkv, a.PrefixK, a.PrefixV, a.Cache)...)
	if d.err != nil || qkv.Rows == 0 {
		return call, false
	}
	call.arrangement = a.Tokens.(*arrangement)
	streams := qkv.Rows / call.Len()
	units := streams * a.KVHeads
	call.geometry = geometry{headDim: a.HeadDim, group: a.Heads / a.KVHeads, units: units, prefix: a.PrefixK.Rows / units}
	call.args = attentionArguments{
		QKV: matrixOf(narrow(qkv)), PrefixK: matrixOf(narrow(a.PrefixK)), PrefixV: matrixOf(narrow(a.PrefixV)),
		Cache: matrixOf(narrow(a.Cache)), Past: addressOf(call.past),
		Streams: int32(streams), KVHeads: int32(a.KVHeads), Tokens: int32(call.Len()),
		Prefix: int32(call.prefix), Slots: int32(a.Cache.Rows / streams), Scale: float32(1 / math.Sqrt(float64(a.HeadDim))),
	}
	if qkv.Rows*qkv.Stride > math.MaxUint32 {
		d.fail("attention", fmt.Errorf("%d tokens are too many at once: lower micro_batch or seq_len", call.Len()))
	}
	d.need(call.arrangement, func(next *arrangement) { d.listQueries(next, call.geometry, int(call.args.Slots)) })
	return call, d.err == nil
}

// listQueries checks an arrangement against a cache of so many slots, and uploads its query tasks.
func (d *Device) listQueries(a *arrangement, g geometry, slots int) {
	switch {
	case slots == 0 && a.past.Rows > 0:
		d.fail("attention", errors.New("a piece has a past, and there is no cache"))
	case slots > 0 && a.slots > slots:
		d.fail("attention", fmt.Errorf("slot %d is past the cache's %d", a.slots-1, slots))
	case a.forward != g:
		a.forward = g
		a.queries = upload(d, &d.lists.queryTasks, padded(g.queryTasks(a.lengths, a.pastBounds), g.maxQueryTasks(a.outline)))
	}
}

// listKeys uploads an arrangement's key tasks and merges.
func (d *Device) listKeys(a *arrangement, g geometry, shares int) {
	if a.backward == g {
		return
	}
	tasks, merges := g.keyTasks(a.lengths, shares)
	tasks, merges = padded(tasks, g.maxKeyTasks(a.outline, shares)), padded(merges, g.maxMerges(shares))
	both := upload(d, &d.lists.keyTasks, append(tasks, merges...))
	a.backward, a.keys, a.merges = g, both.Slice(0, len(tasks)), both.Slice(len(tasks), len(merges))
}

func (g geometry) program(file string) program {
	return program{file, [2]constant{{"HEAD_DIM", g.headDim}, {"GROUP", g.group}}}
}

// tileBytes is the size of a Tile of so many rows.
func (g geometry) tileBytes(rows int) int { return rows * (roundUp(g.headDim, 16) + 8) * 2 }

// queryShared is the size of a KeyStream's two stages.
func (g geometry) queryShared() int { return 4 * g.tileBytes(streamed) }

// keyShared is the size of KeyShared.
func (g geometry) keyShared() int {
	return 2*g.tileBytes(g.owned()) + 2*(2*g.tileBytes(g.staged())+4*tileThreads)
}

// run launches a block for each task and unit.
func (d *Device) run(call attending, file, name string, tasks device.Tensor, threads, shared int, args ...any) {
	const maxTasks = 65535 // the height of a grid
	for first := 0; first < tasks.Rows; first += maxTasks {
		some := tasks.Slice(first, min(tasks.Rows-first, maxTasks))
		d.launch(kernel{call.program(file), name}, grid{int(call.args.KVHeads), int(call.args.Streams), some.Rows, threads, shared},
			append([]any{call.args, addressOf(some)}, args...)...)
	}
}

// Attend implements device.Layers. lse lies as [S, K, N, H/K].
func (d *Device) Attend(out, lse, qkv device.Tensor, a device.Attention) {
	call, ok := d.prepare(qkv, a, out)
	if !ok {
		return
	}
	if !a.Cache.Absent() {
		d.byElement("pointwise.cu", "store_cache", qkv.Rows, a.Cache.Cols, a.Cache, call.args.Slots,
			qkv.Columns(a.Heads*a.HeadDim, a.Cache.Cols), whole(call.tokens.Columns(1, 1)), call.Len())
	}
	d.run(call, "attend.cu", "attend", call.queries, tileThreads, call.queryShared(), narrow(out), addressOf(wide(lse)))
}

// AttendBackward implements device.Layers.
func (d *Device) AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv device.Tensor, a device.Attention) {
	const file = "attend_backward.cu"
	call, ok := d.prepare(qkv, a, dQKV, dOut, out)
	if !ok {
		return
	}
	// Two blocks fit on a processor, and two rounds of them even out their ends.
	shares := ceilDiv(4*d.processors, call.units)
	d.need(call.arrangement, func(next *arrangement) { d.listKeys(next, call.geometry, shares) })
	deltas := addressOf(d.fit(&d.spare, device.F32, lse.Rows, lse.Cols))
	parts := addressOf(d.fit(&d.parts, device.F32, call.maxParts(shares)*call.units*2*call.owned(), call.headDim))

	d.run(call, file, "attend_backward_queries", call.queries, tileThreads, call.queryShared(),
		narrow(dQKV), deltas, narrow(dOut), narrow(out), addressOf(wide(lse)))
	d.run(call, file, "attend_backward_keys", call.keys, tileThreads, call.keyShared(), dQKV, parts, deltas, dOut, addressOf(lse))
	d.run(call, file, "attend_backward_merge", call.merges, mergeThreads, 0, dQKV, wide(dPrefixK), wide(dPrefixV), parts)
}
