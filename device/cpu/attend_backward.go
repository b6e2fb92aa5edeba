package cpu

import (
	"github.com/ndlora/ndl/device"
	"github.com/ndlora/ndl/device/cpu/internal/kernel"
)

// share is a run of blocks that sums its own gradients for the prefix and for the tokens that it sees.
type share struct {
	blocks      []queryBlock
	first, last int // the tokens that it sees
	row         int // where its sums begin: the prefix's, then the tokens'
}

// divide cuts the blocks into shares of about equal cost, and counts their rows of sums.
func (a *attention) divide(shares []share) (_ []share, rows int) {
	target := ceilDiv(a.cost(a.blocks), ceilDiv(limits.backwardTasks, a.streams*a.kvHeads))
	start, cost := 0, 0
	for i, b := range a.blocks {
		if cost += a.cost(a.blocks[i : i+1]); cost >= (len(shares)+1)*target || i == len(a.blocks)-1 {
			s := share{blocks: a.blocks[start : i+1], first: a.blocks[start].start, last: b.start + b.first + b.count, row: rows}
			shares, rows, start = append(shares, s), rows+a.prefix+s.last-s.first, i+1
		}
	}
	return shares, rows
}

func (d *processor) AttendBackward(dQKV, dPrefixK, dPrefixV, dOut, out, lse, qkv tensor, args device.Attention) {
	if !args.Cache.Absent() {
		d.failf("attention has no backward pass through a cache")
	}
	a := d.attention(out, lse, qkv, args)
	if a == nil {
		return
	}
	heads, size := a.streams*a.kvHeads, a.size
	grads, upstream := d.activation(dQKV, qkv.Rows, qkv.Cols), d.activation(dOut, out.Rows, out.Cols)
	var prefixK, prefixV []float32
	if a.prefix > 0 {
		prefixK, prefixV = d.floats(dPrefixK, heads*a.prefix*size), d.floats(dPrefixV, heads*a.prefix*size)
	}
	shares, rows := a.divide(d.tokens.shares[:0])
	d.tokens.shares = shares
	d.partials.reset()
	sums := view{Stride: 2 * size * device.F32.Size(), Type: device.F32} // a key's gradient, then its value's
	sums.Data = d.partials.take(heads * rows * sums.Stride)

	d.each(heads*len(shares), a.cost(a.blocks)/len(shares), func(w *worker, lo, hi int) {
		for i := lo; i < hi; i++ {
			head, s := i/len(shares), shares[i%len(shares)]
			own := sums.From(head*rows+s.row, 0)
			zero(own, a.prefix+s.last-s.first, 2*size)
			for _, b := range s.blocks {
				w.reset()
				q := a.queries(head, b)
				q.backward(w, grads, own, own.From(a.prefix+b.start-s.first, 0), upstream)
				w.progress.Add(1)
			}
		}
	})

	keys := a.prefix + a.n
	d.each(heads*keys, 2*size*len(shares), func(w *worker, lo, hi int) {
		sum := w.floats(2 * size)
		for i := lo; i < hi; i++ {
			head, key := i/keys, i%keys
			token := key - a.prefix
			clear(sum)
			for _, s := range shares {
				if token < 0 {
					w.add(sum, sums.From(head*rows+s.row+key, 0).Floats(2*size), 1)
				} else if s.first <= token && token < s.last {
					w.add(sum, sums.From(head*rows+s.row+key-s.first, 0).Floats(2*size), 1)
				}
			}
			if at := (head*a.prefix + key) * size; token < 0 {
				w.add(prefixK[at:at+size], sum, 1)
				w.add(prefixV[at:at+size], sum[size:], 1)
				continue
			}
			k := grads.From(head/a.kvHeads*a.n+token, (a.heads+head%a.kvHeads)*size)
			w.store(k, 0, sum[:size])
			w.store(k.From(0, a.kvHeads*size), 0, sum[size:])
		}
	})
}

// backward sets the queries' gradients, and adds to the sums of the prefix and of the piece:
//
//	P = exp(scale · Q Kᵀ − lse)    dS = P ⊙ (dO Vᵀ − Σ dO ⊙ O)
//	dQ = scale · dS K              dK = scale · dSᵀ Q              dV = Pᵀ dO
func (q *queries) backward(w *worker, grads, prefixSums, pieceSums, dOut view) {
	t, left, size := q.qkv.Type, leftType(w.Set, q.qkv.Type), q.size
	both := func(src view) (view, kernel.Panels) {
		rows, panels := q.gather(w, t, src), w.panels(t, q.rows, size)
		w.pack(panels, rows, q.rows, size)
		if left != t {
			rows = q.gather(w, left, src)
		}
		return rows, panels
	}
	query, queryPanels := both(q.qkv)
	upstream, upstreamPanels := both(dOut)
	rows, dQuery := q.recall(w, dOut), w.zeros(q.rows, size)
	later := []expanse{q.nearby(grads, 0), q.nearby(q.qkv, 1), q.nearby(q.out, 1), q.nearby(dOut, 1)}
	strip := func(t device.Type) view { return w.matrix(t, limits.queryStrip, limits.backwardKeys) }
	scores, dWeights, weights, dScores := strip(device.F32), strip(device.F32), strip(left), strip(left)
	allWeights, allDScores := w.words(t, q.rows, limits.backwardKeys), w.words(t, q.rows, limits.backwardKeys)
	keysAcross, valuesAcross, keys := w.panels(t, size, limits.backwardKeys), w.panels(t, size, limits.backwardKeys), w.panels(t, limits.backwardKeys, size)

	q.eachChunk(limits.backwardKeys, func(c chunk) {
		q.sight(rows, &c)
		w.packTransposed(keysAcross, c.k, size, c.n)
		w.packTransposed(valuesAcross, c.v, size, c.n)
		w.pack(keys, c.k, c.n, size)
		for first := 0; first < q.rows; first += limits.queryStrip {
			n := min(limits.queryStrip, q.rows-first)
			most := rows[first+n-1].Sees
			reach := min(padded(t, c.n), most+kernel.TileRows+2) // of a tile of keys that one of these rows sees
			q.wish(w, &c, first, later)
			w.multiply(w.begin(scores, plain(query.From(first, 0)), keysAcross, n, roundUp(most, w.Lanes), size))
			w.multiply(w.begin(dWeights, plain(upstream.From(first, 0)), valuesAcross, n, roundUp(most, w.Lanes), size))
			w.WeighBackward(weights, dScores, scores, dWeights, rows[first:first+n], reach, q.scale)
			w.toWords(allWeights.From(steps(left, first), 0), weights, n, reach)
			w.toWords(allDScores.From(steps(left, first), 0), dScores, n, reach)
			if most > 0 {
				w.accumulate(dQuery.From(first, 0), plain(dScores), keys, n, size, most, q.scale)
			}
		}
		sums := prefixSums
		if c.own {
			sums = pieceSums
		}
		q.spread(w, &c, sums.From(c.first, 0), allDScores, queryPanels, q.scale)
		q.spread(w, &c, sums.From(c.first, size), allWeights, upstreamPanels, 1)
	})
	q.scatter(w, grads, dQuery)
}

// recall gives each row its lse for a base, and for a sum Σ dO ⊙ O: the mean of dO Vᵀ under P.
func (q *queries) recall(w *worker, dOut view) []kernel.Query {
	rows, logSums, o, dO := w.queries(q.rows), q.logSums(), w.floats(q.group*q.size), w.floats(q.group*q.size)
	for token := range q.count {
		w.load(o, q.of(q.out, token), 0)
		w.load(dO, q.of(dOut, token), 0)
		for head := range q.group {
			r := token*q.group + head
			rows[r] = kernel.Query{Base: logSums[r], Sum: w.Dot(o[head*q.size:][:q.size], dO[head*q.size:])}
		}
	}
	return rows
}

// spread is sums += scale · weightsᵀ b, without the rows that come before a key.
func (q *queries) spread(w *worker, c *chunk, sums, weights view, b kernel.Panels, scale float32) {
	common := c.n // all rows see so many keys
	if c.own {
		common = min(c.n, max(0, q.first-c.first))
	}
	for key, n := 0, 0; key < c.n; key += n {
		n = min(c.n-key, max(kernel.TileRows, (common-key)/kernel.TileRows*kernel.TileRows))
		blind := 0
		if c.own {
			blind = (max(0, c.first+key-q.first) * q.group) &^ 1
		}
		w.accumulate(sums.From(key, 0), transposed(weights).From(key, steps(weights.Type, blind)), w.panelsFrom(b, steps(b.Type, blind), 0),
			n, q.size, q.rows-blind, scale)
	}
}
