package cpu

import (
	"math"

	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// attention is a call of Attend or AttendBackward.
//
// It works on one key and value head at a time. All the query heads that read it make one
// matrix, with a row for each head of each token, so that even a single token fills a tile.
type attention struct {
	qkv, out                view
	lse                     []float32
	prefixK, prefixV, cache view
	streams, n              int
	heads, kvHeads, size    int // H, K and h
	group                   int // H / K
	prefix, slots           int
	scale                   float32
	blocks                  []queryBlock
}

// queryBlock is some consecutive tokens of a piece.
type queryBlock struct {
	piece        *device.Piece
	start        int // the piece's first token
	first, count int // within the piece
}

// chunk is a run of keys and their values.
type chunk struct {
	k, v  view
	n     int
	own   bool // it is part of the piece, so the mask cuts through it
	first int  // its place in the piece, the prefix or the span
}

func (d *processor) attention(out, lse, qkv tensor, args device.Attention) *attention {
	t, streams := d.arranged(args.Tokens, qkv.Rows)
	rows, size := qkv.Rows, args.HeadDim
	a := &attention{
		qkv: d.activation(qkv, rows, (args.Heads+2*args.KVHeads)*size),
		out: d.activation(out, rows, args.Heads*size), lse: d.floats(lse, rows*args.Heads),
		streams: streams, n: t.Len(), heads: args.Heads, kvHeads: args.KVHeads, size: size,
		group: d.blocks(args.Heads, args.KVHeads), scale: 1 / sqrt(float32(size)),
	}
	if size%2 != 0 {
		d.failf("a head's size must be even, and is %d", size)
	}
	if d.err != nil || out.Len() == 0 {
		return nil
	}
	prefixRows := args.PrefixK.Rows
	if a.prefix = d.blocks(prefixRows, streams*a.kvHeads); a.prefix > 0 {
		a.prefixK, a.prefixV = d.activation(args.PrefixK, prefixRows, size), d.activation(args.PrefixV, prefixRows, size)
	}
	if a.slots = d.blocks(args.Cache.Rows, streams); a.slots > 0 {
		d.flat(args.Cache, args.Cache.Bytes()) // cached lays it out anew, so it may have no gaps
		a.cache = d.activation(args.Cache, args.Cache.Rows, 2*a.kvHeads*size)
		a.cache.Stride = size * a.cache.Type.Size()
	}
	t.blocks = t.blocks[:0]
	start, most := 0, a.blockTokens()
	for i := range t.pieces {
		p := &t.pieces[i]
		for _, span := range p.Past {
			d.checkSlots(span, a.slots)
		}
		if a.slots > 0 {
			d.checkSlots(device.Span{Start: p.Slot, Len: p.Len}, a.slots)
		}
		for first := 0; first < p.Len; first += most {
			t.blocks = append(t.blocks, queryBlock{piece: p, start: start, first: first, count: min(most, p.Len-first)})
		}
		start += p.Len
	}
	if a.blocks = t.blocks; d.err != nil {
		return nil
	}
	return a
}

// blockTokens is the most tokens in a queryBlock: whole tiles, whatever the group.
func (a *attention) blockTokens() int {
	return roundUp(ceilDiv(limits.queryRows, a.group), kernel.TileRows)
}

// queries is a queryBlock in one stream, for one key and value head.
type queries struct {
	*attention
	queryBlock
	stream, kvHead int
	rows           int // count · group
	token          int // the row of the first token in qkv
}

func (a *attention) queries(head int, b queryBlock) queries {
	stream := head / a.kvHeads
	return queries{a, b, stream, head % a.kvHeads, b.count * a.group, stream*a.n + b.start + b.first}
}

// of views one of the block's tokens in a tensor of H·h columns, with a row for each head of the group.
func (q *queries) of(t view, token int) view {
	t = t.From(q.token+token, q.kvHead*q.group*q.size)
	t.Stride = q.size * t.Type.Size()
	return t
}

// gather copies the block's part of a tensor into scratch memory.
func (q *queries) gather(w *worker, t device.Type, src view) view {
	dst := w.matrix(t, q.rows, q.size)
	for i := range q.count {
		w.Convert(dst.From(i*q.group, 0), q.of(src, i), q.group, q.size)
	}
	return dst
}

func (q *queries) scatter(w *worker, dst, src view) {
	for i := range q.count {
		w.Convert(q.of(dst, i), src.From(i*q.group, 0), q.group, q.size)
	}
}

// nearby is the memory of the block's part of a tensor, or of as many tokens some blocks away.
func (q *queries) nearby(t view, blocks int) expanse {
	return expanseOf(t, q.token+blocks*q.count, q.kvHead*q.group*q.size, q.count, q.group*q.size)
}

// wish lists one strip's part of what the block needs later. The piece's first chunk is the longest to hide it behind.
func (q *queries) wish(w *worker, c *chunk, row int, later []expanse) {
	for i := 0; i < len(later) && c.own && c.first == 0; i++ {
		w.wish(later[i].part(row/limits.queryStrip, ceilDiv(q.rows, limits.queryStrip)))
	}
}

// logSums is the rows' log Σ exp(score). In lse, each key and value head of a stream has a run of its own.
func (q *queries) logSums() []float32 {
	return q.lse[((q.stream*q.kvHeads+q.kvHead)*q.n+q.start+q.first)*q.group:][:q.rows]
}

// eachChunk visits all that the block's last token sees, at most limit keys at a time.
func (q *queries) eachChunk(limit int, visit func(chunk)) {
	run := func(k, v view, n int, own bool) {
		for first := 0; first < n; first += limit {
			visit(chunk{k.From(first, 0), v.From(first, 0), min(limit, n-first), own, first})
		}
	}
	if row := (q.stream*q.kvHeads + q.kvHead) * q.prefix; q.prefix > 0 {
		run(q.prefixK.From(row, 0), q.prefixV.From(row, 0), q.prefix, false)
	}
	for _, span := range q.piece.Past {
		q.cached(span, visit)
	}
	k, v := q.own(0)
	run(k, v, q.first+q.count, true)
}

// own views the piece's keys and values from one of its tokens on.
func (q *queries) own(token int) (k, v view) {
	k = q.qkv.From(q.stream*q.n+q.start+token, (q.heads+q.kvHead)*q.size)
	return k, k.From(0, q.kvHeads*q.size)
}

// sight sets how many of a chunk's keys each row sees.
func (q *queries) sight(rows []kernel.Query, c *chunk) {
	for token := range q.count {
		n := c.n
		if c.own {
			n = max(0, min(n, q.first+token+1-c.first))
		}
		for head := range q.group {
			rows[token*q.group+head].Sees = n
		}
	}
}

func (d *processor) Attend(out, lse, qkv tensor, args device.Attention) {
	a := d.attention(out, lse, qkv, args)
	if a == nil {
		return
	}
	blocks := len(a.blocks)
	if a.slots > 0 {
		d.each(a.streams*a.kvHeads*blocks, a.n/blocks*2*a.size, func(w *worker, lo, hi int) {
			for i := lo; i < hi; i++ {
				q := a.queries(i/blocks, a.blocks[i%blocks])
				q.store(w)
			}
		})
	}
	d.each(a.streams*a.kvHeads*blocks, a.cost(a.blocks)/blocks, func(w *worker, lo, hi int) {
		for i := lo; i < hi; i++ {
			w.reset()
			q := a.queries(i/blocks, a.blocks[blocks-1-i%blocks]) // the cheap blocks last, to even out the end
			q.forward(w)
			w.progress.Add(1)
		}
	})
}

// cost is the work that blocks take for one key and value head, in the units of limits.leastWork.
func (a *attention) cost(blocks []queryBlock) int {
	total := 0
	for _, b := range blocks {
		keys := a.prefix + b.first + b.count
		for _, span := range b.piece.Past {
			keys += span.Len
		}
		total += 2 * keys * a.size * (1 + ceilDiv(b.count*a.group, kernel.TileRows))
	}
	return total
}

// forward is flash attention: each row keeps Σ exp(score − base) v and Σ exp(score − base) as the chunks go by.
func (q *queries) forward(w *worker) {
	t, left, size := q.qkv.Type, leftType(w.Set, q.qkv.Type), q.size
	query, mixed, sums, rows := q.gather(w, left, q.qkv), w.zeros(q.rows, size), w.filled(q.rows, 0), w.queries(q.rows)
	scores, weights := w.matrix(device.F32, limits.queryStrip, limits.forwardKeys), w.matrix(left, limits.queryStrip, limits.forwardKeys)
	keys, values := w.panels(t, size, limits.forwardKeys), w.panels(t, limits.forwardKeys, size)
	later := []expanse{q.nearby(q.out, 0), q.nearby(q.qkv, -1)}

	q.eachChunk(limits.forwardKeys, func(c chunk) {
		q.sight(rows, &c)
		w.packTransposed(keys, c.k, size, c.n)
		w.pack(values, c.v, c.n, size)
		for first := 0; first < q.rows; first += limits.queryStrip {
			strip := rows[first:min(first+limits.queryStrip, q.rows)]
			most := strip[len(strip)-1].Sees
			if most == 0 {
				continue
			}
			w.multiply(w.begin(scores, plain(query.From(first, 0)), keys, len(strip), roundUp(most, w.Lanes), size))
			for i := range strip {
				if sums[first+i] == 0 { // any of a row's scores will do for its first base
					strip[i].Base = q.scale * scores.At(i, 0)
				}
			}
			w.Weigh(weights, scores, strip, padded(t, most), q.scale)
			for i := range strip {
				if r := first + i; strip[i].Sum > limits.headroom {
					shrink, row := q.rebase(w, &strip[i], weights.From(i, 0), scores.From(i, 0)), mixed.From(r, 0).Floats(size)
					w.scale(row, row, shrink)
					sums[r] *= shrink
				}
				sums[first+i] += strip[i].Sum
			}
			q.wish(w, &c, first, later)
			w.accumulate(mixed.From(first, 0), plain(weights), values, len(strip), size, most, 1)
		}
	})

	logSums := q.logSums()
	for r := range q.rows {
		row := mixed.From(r, 0).Floats(size)
		w.scale(row, row, 1/sums[r])
		logSums[r] = rows[r].Base + log(sums[r])
	}
	q.scatter(w, q.out, mixed)
}

// rebase weighs a row again from its top score, and returns what its earlier weights shrink by.
func (q *queries) rebase(w *worker, row *kernel.Query, weights, scores view) float32 {
	x, old := scores.Floats(row.Sees), row.Base
	row.Base = q.scale * w.Max(x)
	row.Sum = w.Exp(weights, x, q.scale, -row.Base)
	return float32(math.Exp(float64(old - row.Base)))
}
