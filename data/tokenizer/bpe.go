package tokenizer

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// A merge holds its rank above the id that it makes, so the smaller of two comes first.
type merge uint64

const noMerge merge = math.MaxUint64

// mergeTable is an open hash table from pairs of ids. Most look-ups miss, which it answers
// from one cache line.
type mergeTable struct {
	slots []mergeSlot
	shift int
}

type mergeSlot struct {
	pair  uint64
	merge merge
}

const golden = 0x9e3779b97f4a7c15 // spreads keys by multiplication

// A rule joins two ids into a third.
type rule struct{ left, right, made int32 }

// newMergeTable takes the rules in the order of their ranks.
func newMergeTable(rules []rule) mergeTable {
	width := bits.Len(uint(2*len(rules) + 1))
	t := mergeTable{slices.Repeat([]mergeSlot{{merge: noMerge}}, 1<<width), 64 - width}
	for rank, r := range rules {
		*t.slot(r.left, r.right) = mergeSlot{uint64(r.left)<<32 | uint64(r.right), merge(rank)<<32 | merge(r.made)}
	}
	return t
}

// slot finds the pair's place, whose merge is noMerge if the pair has none.
func (t *mergeTable) slot(left, right int32) *mergeSlot {
	pair := uint64(left)<<32 | uint64(right)
	for i := int(pair * golden >> t.shift); ; i = (i + 1) & (len(t.slots) - 1) {
		if slot := &t.slots[i]; slot.pair == pair || slot.merge == noMerge {
			return slot
		}
	}
}

const (
	memoBits = 16
	// window is how much of a long piece is merged at a time.
	window = 48
)

// merger turns pieces into ids, for one goroutine at a time.
type merger struct {
	*Tokenizer
	memo   [1 << memoBits]memo
	merges []merge // scratch
}

// memo remembers the ids of a short piece: text repeats its words.
type memo struct {
	low, high uint64 // from keyOf
	count     int32
	ids       [3]int32
}

// keyOf holds a text of 1 to 15 bytes, and its length. It reads from both ends, which is quicker than a copy.
func keyOf(text string) (low, high uint64) {
	piece, n, le := []byte(text), len(text), binary.LittleEndian
	length := uint64(n) << 56
	switch {
	case n >= 8:
		return le.Uint64(piece), le.Uint64(piece[n-8:])>>8 | length
	case n >= 4:
		return uint64(le.Uint32(piece)) | uint64(le.Uint32(piece[n-4:]))<<32, length
	}
	return uint64(piece[0]) | uint64(piece[n/2])<<8 | uint64(piece[n-1])<<16, length
}

func (m *merger) appendPiece(ids []int32, piece string) []int32 {
	if len(piece) > 15 {
		return m.appendUnseen(ids, piece)
	}
	low, high := keyOf(piece)
	seen := &m.memo[(low*golden^high)*golden>>(64-memoBits)]
	if seen.low == low && seen.high == high {
		return append(ids, seen.ids[0], seen.ids[1], seen.ids[2])[:len(ids)+int(seen.count)]
	}
	start := len(ids)
	ids = m.appendUnseen(ids, piece)
	if len(ids)-start <= len(seen.ids) {
		seen.low, seen.high, seen.count = low, high, int32(copy(seen.ids[:], ids[start:]))
	}
	return ids
}

// appendUnseen takes time linear in the piece. It rests on this: a list of tokens is the
// encoding of its bytes exactly when each two neighbours are the encoding of theirs. So a
// window is merged together with the last tokens before it, and if the first of those comes
// out unchanged, all that precedes it stands.
func (m *merger) appendUnseen(ids []int32, piece string) []int32 {
	if id, ok := m.whole[piece]; ok {
		return append(ids, id)
	}
	start := len(ids)
	for piece != "" {
		size := window
		if len(ids) > start { // long tokens would otherwise be merged again many times
			size = max(size, len(m.spellings[ids[len(ids)-1]]))
		}
		size = min(size, len(piece))
		for back := 1; ; back *= 2 {
			from, done := max(start, len(ids)-back), len(ids)
			for _, id := range ids[from:done] {
				ids = m.appendBytes(ids, m.spellings[id])
			}
			ids = m.appendBytes(ids, piece[:size])
			merged := m.merge(ids[done:])
			if from == start || merged[0] == ids[from] {
				ids = append(ids[:from], merged...)
				break
			}
			ids = ids[:done]
		}
		piece = piece[size:]
	}
	return ids
}

// appendBytes drops a byte that the vocabulary lacks, as Hugging Face does.
func (m *merger) appendBytes(ids []int32, s string) []int32 {
	for i := range len(s) {
		if id := m.byteIDs[s[i]]; id >= 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// merge joins the leftmost pair of the lowest rank, in place, until no pair has one.
func (m *merger) merge(ids []int32) []int32 {
	merges := m.merges[:0]
	for i := 1; i < len(ids); i++ {
		merges = append(merges, m.table.slot(ids[i-1], ids[i]).merge)
	}
	m.merges = merges
	for {
		at, best := 0, noMerge
		for i, candidate := range merges {
			if candidate < best {
				at, best = i, candidate
			}
		}
		if best == noMerge {
			return ids
		}
		ids[at] = int32(uint32(best))
		ids = append(ids[:at+1], ids[at+2:]...)
		merges = append(merges[:at], merges[at+1:]...)
		if at > 0 {
			merges[at-1] = m.table.slot(ids[at-1], ids[at]).merge
		}
		if at < len(merges) {
			merges[at] = m.table.slot(ids[at], ids[at+1]).merge
		}
	}
}
