package data

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sort"
	"sync"

	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/packed"
	"golang.org/x/sync/errgroup"
)

// heads holds the tokens of the start of each file, in a scratch file. The corpus takes the
// same number from each, the level, or all that a shorter file has.
type heads struct {
	files []head
	want  int64
	level int64

	scratch  *os.File
	progress hub.Progress
	mu       sync.Mutex // guards the scratch file's end, and the counts that progress sums
	end      int64
	done     int64
}

type head struct {
	source
	extents []extent
	tokens  int64
	dropped int64
	whole   bool // read to its end
}

// extent is a range of bytes in the scratch file.
type extent struct{ offset, size int64 }

func readHeads(ctx context.Context, dir string, files []source, o Options) (*heads, error) {
	scratch, err := os.CreateTemp(dir, ".scratch")
	if err != nil {
		return nil, err
	}
	os.Remove(scratch.Name()) // it now vanishes with the process, however that ends
	h := &heads{files: make([]head, len(files)), want: o.tokensWanted(), scratch: scratch, progress: o.Progress}
	for i, file := range files {
		h.files[i].source = file
	}
	// Short files raise the level, and the longer ones are then read again: keeping thousands
	// open would take too much memory. Reading beyond the level keeps the rounds few.
	e := newEncoder(o)
	for h.level = h.lowestLevel(); ; {
		reach := h.level
		if h.end > 0 {
			reach += reach / 4
		}
		if read, err := h.extend(ctx, e, reach); err != nil {
			scratch.Close()
			return nil, err
		} else if !read {
			h.progress.Report("tokens", h.done, h.done)
			return h, nil
		}
		h.level = h.lowestLevel()
	}
}

// lowestLevel is the least that gives the tokens wanted, if no unfinished file ends before it.
func (h *heads) lowestLevel() int64 {
	if h.want == unlimited {
		return unlimited
	}
	return int64(sort.Search(int(h.want), func(level int) bool { return h.total(int64(level)) >= h.want }))
}

// total is the most that the files can give at a level.
func (h *heads) total(level int64) (tokens int64) {
	for _, file := range h.files {
		if file.whole {
			tokens += min(file.tokens, level)
		} else {
			tokens += level
		}
		tokens = min(tokens, unlimited)
	}
	return tokens
}

// extend reads each file that has not passed the level, until it passes reach. It reports
// whether there was any.
func (h *heads) extend(ctx context.Context, e *encoder, reach int64) (read bool, err error) {
	var short []*head
	for i, file := range h.files {
		if !file.whole && file.tokens <= h.level {
			short = append(short, &h.files[i])
			h.done -= file.tokens
		}
	}
	cores := runtime.GOMAXPROCS(0)
	atOnce := max(1, min(len(short), max(cores, pileFiles))) // downloads overlap even on few cores
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, file := range short {
		group.Go(func() error {
			*file = head{source: file.source}
			var err error
			file.whole, err = e.encodeFile(ctx, file.source, reach, 1+2*cores/atOnce, func(b batch) error { return h.keep(file, b) })
			return err
		})
	}
	return len(short) > 0, group.Wait()
}

func (h *heads) keep(file *head, b batch) error {
	stored := storeTokens(make([]byte, 0, tokenSize*len(b.tokens)), b.tokens)
	h.mu.Lock()
	at := extent{h.end, int64(len(stored))}
	h.end += at.size
	h.done += int64(len(b.tokens))
	h.progress.Report("tokens", min(h.done, h.want-1), h.want%unlimited)
	h.mu.Unlock()

	file.tokens += int64(len(b.tokens))
	file.dropped += b.dropped
	if last := len(file.extents) - 1; last >= 0 && file.extents[last].offset+file.extents[last].size == at.offset {
		file.extents[last].size += at.size
	} else {
		file.extents = append(file.extents, at)
	}
	if _, err := h.scratch.WriteAt(stored, at.offset); err != nil {
		return fmt.Errorf("writing the token cache: %w: free some space, or set XDG_CACHE_HOME", err)
	}
	return nil
}

// pack gives each file's share to p, in the order of the files.
func (h *heads) pack(ctx context.Context, p *packer) error {
	stored := make([]byte, 256<<10)
	var tokens []packed.Token
	p.facts.Whole = true
files:
	for _, file := range h.files {
		p.facts.Dropped += file.dropped
		taken := int64(0)
		for _, at := range file.extents {
			for section := io.NewSectionReader(h.scratch, at.offset, at.size); ctx.Err() == nil; {
				n, err := section.Read(stored)
				if err == io.EOF {
					break
				} else if err != nil {
					return err
				}
				tokens = loadTokens(tokens[:0], stored[:n])
				for _, t := range tokens {
					if taken >= h.level && (p.chat < 0 || t&packed.Opens != 0) { // a chat is taken to its end
						p.facts.Whole = false
						continue files
					}
					p.add(t)
					taken++
				}
			}
		}
		p.facts.Whole = p.facts.Whole && file.whole
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return p.finish()
}
