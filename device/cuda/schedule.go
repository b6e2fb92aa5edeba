//go:build cuda

package cuda

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/ndlora/ndl/device"
)

// streamed is STREAMED in attention.cuh, which also says how heads fold into query rows.
const streamed = 64

// geometry is all that attention's work depends on, beside the pieces.
type geometry struct {
	headDim int
	group   int // query heads for each key head
	units   int // streams · key heads: every task runs once for each
	prefix  int
}

// owned is OWNED in attention.cuh.
func (g geometry) owned() int {
	if g.headDim <= 64 {
		return 128
	}
	return 64
}

// outline is all that the grids of attention take from an arrangement, so that one graph serves many.
// Lists of tasks are padded with empty ones, to the most that an outline can need.
type outline struct {
	tokens int
	pieces int // at most
}

// next is the outline of an arrangement that follows one of o. While the tokens stay as many, it only grows.
func (o outline) next(tokens, pieces int) outline {
	const least = 32 // more than a micro-batch of ordinary text has
	pieces = min(max(1<<bits.Len(uint(pieces)), least), tokens)
	if tokens == o.tokens {
		pieces = max(pieces, o.pieces)
	}
	return outline{tokens, pieces}
}

func padded[T any](tasks []T, n int) []T { return append(tasks, make([]T, n-len(tasks))...) }

// span is a run of slots in a cache, no longer than streamed.
type span struct{ start, len int32 }

// pastSpans cuts the pieces' pasts into tiles. Piece i has spans[bounds[i]:bounds[i+1]].
func pastSpans(pieces []device.Piece) (spans []span, bounds []int) {
	bounds = make([]int, 1, len(pieces)+1)
	for _, piece := range pieces {
		for _, past := range piece.Past {
			for done := 0; done < past.Len; done += streamed {
				spans = append(spans, span{int32(past.Start + done), int32(min(past.Len-done, streamed))})
			}
		}
		bounds = append(bounds, len(spans))
	}
	return spans, bounds
}

// queryTask is a block's query rows, all of one piece.
type queryTask struct {
	row, rows        int32
	piece            int32 // its first token
	firstPast, pasts int32
}

// queryTasks covers every query row once. The heaviest come first, so that light ones fill the gaps at the end.
func (g geometry) queryTasks(lengths, pastBounds []int) []queryTask {
	var tasks []queryTask
	token := 0
	for i, length := range lengths {
		end := (token + length) * g.group
		for row := token * g.group; row < end; row += g.owned() {
			tasks = append(tasks, queryTask{
				row: int32(row), rows: int32(min(end-row, g.owned())), piece: int32(token),
				firstPast: int32(pastBounds[i]), pasts: int32(pastBounds[i+1] - pastBounds[i]),
			})
		}
		token += length
	}
	keys := func(t queryTask) int32 { return t.pasts*streamed + (t.row+t.rows)/int32(g.group) - t.piece }
	slices.SortStableFunc(tasks, func(a, b queryTask) int { return cmp.Compare(keys(b), keys(a)) })
	return tasks
}

// maxQueryTasks counts each piece's last task apart, since it may be short.
func (g geometry) maxQueryTasks(o outline) int { return o.tokens*g.group/g.owned() + o.pieces }

// keyTask is a block's keys, of the prefix or of one piece, with query rows that may see them.
type keyTask struct {
	key, keys   int32
	inPrefix    int32
	row, rows   int32
	part, parts int32 // if parts is not 0, its sums go to this part, or in a merge come from these
}

// keyTiles covers every key once, with all the rows that see it.
func (g geometry) keyTiles(lengths []int) []keyTask {
	var tiles []keyTask
	token := 0
	for _, length := range lengths {
		end := token + length
		for key := token; key < end; key += g.owned() {
			tiles = append(tiles, keyTask{
				key: int32(key), keys: int32(min(end-key, g.owned())), row: int32(key * g.group), rows: int32((end - key) * g.group),
			})
		}
		token = end
	}
	for key := 0; key < g.prefix; key += g.owned() {
		tiles = append(tiles, keyTask{key: int32(key), keys: int32(min(g.prefix-key, g.owned())), inPrefix: 1, rows: int32(token * g.group)})
	}
	return tiles
}

// keyTasks splits the rows of heavy tiles, such as the prefix's, until no task is more than one of
// so many shares of the work. It returns them heaviest first, and the merges that add up their parts.
func (g geometry) keyTasks(lengths []int, shares int) (tasks, merges []keyTask) {
	tiles, total := g.keyTiles(lengths), 0
	for _, tile := range tiles {
		total += int(tile.rows)
	}
	limit, used := roundUp(ceilDiv(total, shares), streamed), int32(0)
	for _, tile := range tiles {
		rows := int(tile.rows)
		if rows <= limit && tile.inPrefix == 0 {
			tasks = append(tasks, tile)
			continue
		}
		size := roundUp(ceilDiv(rows, ceilDiv(rows, limit)), streamed)
		tile.part, tile.parts = used, int32(ceilDiv(rows, size))
		merges = append(merges, tile)
		for done := 0; done < rows; done += size {
			task := tile
			task.row, task.rows, task.part = tile.row+int32(done), int32(min(rows-done, size)), used
			tasks = append(tasks, task)
			used++
		}
	}
	slices.SortStableFunc(tasks, func(a, b keyTask) int { return cmp.Compare(b.rows, a.rows) })
	return tasks, merges
}

// maxParts bounds the parts of keyTasks whatever the pieces: a tile that is split holds more than
// a share, and has fewer than two parts for each.
func (g geometry) maxParts(shares int) int { return 2*shares + ceilDiv(g.prefix, g.owned()) }

// maxKeyTasks adds to the tiles what splitting makes of them: at most one more task for each share.
func (g geometry) maxKeyTasks(o outline, shares int) int {
	return o.tokens/g.owned() + o.pieces + g.maxMerges(shares)
}

// maxMerges counts the tiles that may hold more than a share, and the prefix's.
func (g geometry) maxMerges(shares int) int { return shares + ceilDiv(g.prefix, g.owned()) }

// staged is STAGED in attend_backward.cu.
func (g geometry) staged() int { return g.owned() / 2 }
