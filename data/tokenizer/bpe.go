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

func newMergeTable(merges int) mergeTable {
	width := bits.Len(uint(2*merges + 1))
	return mergeTable{slices.Repeat([]mergeSlot{{merge: noMerge}}, 1<<width), 64 - width}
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

func (t *mergeTable) add(left, right, made int32, rank int) {
	*t.slot(left, right) = mergeSlot{uint64(left)<<32 | uint64(right), merge(rank)<<32 | merge(made)}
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
	key   [2]uint64 // the piece's bytes, with its length in the last
	count int32
	ids   [3]int32
}

func (m *merger) appendPiece(ids []int32, piece string) []int32 {
	var padded [16]byte
	if len(piece) >= len(padded) {
		return m.appendUnseen(ids, piece)
	}
	copy(padded[:], piece)
	key := [2]uint64{binary.LittleEndian.Uint64(padded[:]), binary.LittleEndian.Uint64(padded[8:]) | uint64(len(piece))<<56}
	seen := &m.memo[(key[0]*golden^key[1])*golden>>(64-memoBits)]
	if seen.key == key {
		return append(ids, seen.ids[0], seen.ids[1], seen.ids[2])[:len(ids)+int(seen.count)]
	}
	start := len(ids)
	ids = m.appendUnseen(ids, piece)
	if len(ids)-start <= len(seen.ids) {
		seen.key, seen.count = key, int32(copy(seen.ids[:], ids[start:]))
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
