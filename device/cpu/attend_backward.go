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
	means, logSums, sees := q.means(w, dOut), q.logSums(), w.counts(q.rows)
	dQuery := w.zeros(q.rows, size)
	later := []expanse{q.nearby(grads, 0), q.nearby(q.qkv, 1), q.nearby(q.out, 1), q.nearby(dOut, 1)}
	scores, dWeights := w.matrix(device.F32, kernel.TileRows, limits.backwardKeys), w.matrix(device.F32, kernel.TileRows, limits.backwardKeys)
	even := padded(t, q.rows)
	weights, dScores := w.matrix(left, even, limits.backwardKeys), w.matrix(left, even, limits.backwardKeys)
	zero(weights.From(q.rows, 0), even-q.rows, limits.backwardKeys)
	zero(dScores.From(q.rows, 0), even-q.rows, limits.backwardKeys)
	keysAcross, valuesAcross, keys := w.panels(t, size, limits.backwardKeys), w.panels(t, size, limits.backwardKeys), w.panels(t, limits.backwardKeys, size)

	q.eachChunk(limits.backwardKeys, func(c chunk) {
		q.sight(sees, &c)
		w.packTransposed(keysAcross, c.k, size, c.n)
		w.packTransposed(valuesAcross, c.v, size, c.n)
		w.pack(keys, c.k, c.n, size)
		for first := 0; first < q.rows; first += kernel.TileRows {
			rows := min(kernel.TileRows, q.rows-first)
			most := int(sees[first+rows-1])
			q.wish(w, &c, first, later)
			w.multiply(w.begin(scores, plain(query.From(first, 0)), keysAcross, rows, roundUp(most, w.Lanes), size))
			w.multiply(w.begin(dWeights, plain(upstream.From(first, 0)), valuesAcross, rows, roundUp(most, w.Lanes), size))
			for i := range rows {
				r, n := first+i, int(sees[first+i])
				w.ExpBackward(weights.From(r, 0), dScores.From(r, 0), scores.From(i, 0).Floats(n), dWeights.From(i, 0).Floats(n), q.scale, -logSums[r], means[r])
				// No strip, of rows or of keys, reaches further past what a row sees.
				if hidden := min(padded(t, c.n)-n, kernel.TileRows+2); hidden > 0 {
					zero(weights.From(r, n), 1, hidden)
					zero(dScores.From(r, n), 1, hidden)
				}
			}
			if most > 0 {
				w.accumulate(dQuery.From(first, 0), plain(dScores.From(first, 0)), keys, rows, size, most, q.scale)
			}
		}
		sums := prefixSums
		if c.own {
			sums = pieceSums
		}
		q.spread(w, &c, sums.From(c.first, 0), dScores, queryPanels, q.scale)
		q.spread(w, &c, sums.From(c.first, size), weights, upstreamPanels, 1)
	})
	q.scatter(w, grads, dQuery)
}

// means is Σ dO ⊙ O for each row: the mean of dO Vᵀ under P.
func (q *queries) means(w *worker, dOut view) []float32 {
	means, o, dO := w.floats(q.rows), w.floats(q.group*q.size), w.floats(q.group*q.size)
	for token := range q.count {
		w.load(o, q.of(q.out, token), 0)
		w.load(dO, q.of(dOut, token), 0)
		for head := range q.group {
			means[token*q.group+head] = w.Dot(o[head*q.size:][:q.size], dO[head*q.size:])
		}
	}
	return means
}

// spread is sums += scale · weightsᵀ b, without the rows that come before a key.
func (q *queries) spread(w *worker, c *chunk, sums, weights view, b kernel.Panels, scale float32) {
	mark := w.used
	a := w.transposed(weights, q.rows, c.n)
	for key := 0; key < c.n; key += kernel.TileRows {
		blind := 0
		if c.own {
			blind = (max(0, c.first+key-q.first) * q.group) &^ 1
		}
		w.accumulate(sums.From(key, 0), a.From(key, steps(weights.Type, blind)), w.panelsFrom(b, steps(b.Type, blind), 0),
			min(kernel.TileRows, c.n-key), q.size, q.rows-blind, scale)
	}
	w.used = mark
}
