package data

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/internal/plural"
	"github.com/ndlora/ndl/packed"
)

// Options say what to read and how to cut it.
type Options struct {
	// Sources are files, folders, globs, "pile", or hub data sets as ORG/NAME[@REVISION][:PART].
	Sources []string
	// TextField names the field that holds a document. If empty, each record's fields decide.
	TextField string
	// Model is the folder with the tokenizer and chat template, which input_ids do not need.
	Model string
	// Vocab is the model's vocab_size, which every id must be below; 0 sets no limit.
	Vocab int

	SeqLen int
	// Rows is how many rows the run needs, or 0 for all there are.
	Rows int
	// DropLongChats leaves out, and counts, chats that do not fit a row. Otherwise they are an error.
	DropLongChats bool

	Seed     uint64
	Shuffle  bool
	Progress hub.Progress
}

// tokensWanted is unlimited if all are.
func (o Options) tokensWanted() int64 {
	if o.Rows <= 0 || int64(o.Rows) > unlimited/int64(o.SeqLen+1) {
		return unlimited
	}
	return int64(o.Rows) * int64(o.SeqLen+1)
}

const unlimited = math.MaxInt64 / 4 // leaves room for sums

// Corpus is the rows of a run. It is safe for concurrent use.
type Corpus struct {
	options Options
	file    *os.File
	facts   facts
	ignored []string
}

// Open tokenizes what the run needs, or finds it in the cache. The corpus has at least one
// row, and about options.Rows or more if the data is large enough.
func Open(ctx context.Context, options Options) (*Corpus, error) {
	if options.SeqLen < 1 {
		return nil, fmt.Errorf("seq_len is %d: it must be at least 1", options.SeqLen)
	}
	found, err := findSources(ctx, options)
	if err != nil {
		return nil, err
	}
	path, err := cachePath(ctx, found.files, options)
	if err != nil {
		return nil, err
	}
	c := &Corpus{options: options, ignored: found.ignored}
	if c.file, c.facts, err = openCached(path); err == nil {
		return c, nil
	}
	// A missing or damaged entry is simply made again.
	if err := build(ctx, path, found.files, options); err != nil {
		return nil, err
	}
	if c.file, c.facts, err = openCached(path); err != nil {
		return nil, err
	}
	return c, nil
}

// Len is the number of rows in one pass.
func (c *Corpus) Len() int { return c.facts.Rows }

// Rows gives n rows of the run, from the first on. The count goes on across passes.
func (c *Corpus) Rows(first, n int) ([]packed.Row, error) {
	width := c.options.SeqLen + 1
	stored := make([]byte, tokenSize*width)
	rows := make([]packed.Row, n)
	for i := range rows {
		pass, index := (first+i)/c.Len(), (first+i)%c.Len()
		if c.options.Shuffle {
			index = shuffled(index, c.Len(), c.options.Seed, pass)
		}
		if _, err := c.file.ReadAt(stored, int64(index)*int64(len(stored))); err != nil {
			return nil, fmt.Errorf("reading row %d of the token cache %s: %w", index, c.file.Name(), err)
		}
		row := loadTokens(make(packed.Row, 0, width), stored)
		for row[len(row)-1] == padding {
			row = row[:len(row)-1]
		}
		rows[i] = row
	}
	return rows, nil
}

// Fingerprint names the content of the rows before shuffling, wherever the files lay and however
// they were compressed. A run resumes only on the same fingerprint.
func (c *Corpus) Fingerprint() string { return c.facts.Fingerprint }

// Summary says how much of the data a run of so many rows uses, and in how many passes.
func (c *Corpus) Summary(rowsOfRun int) string {
	f := c.facts
	extent := "all of"
	if !f.Whole {
		extent = "the head of"
	}
	parts := []string{fmt.Sprintf("%s in %s, %s %s", plural.Count(f.Tokens, "token"), plural.Count(f.Rows, "row"), extent, plural.Count(f.Files, "file"))}
	if f.Chats > 0 {
		parts = append(parts, fmt.Sprintf("%s, with the loss on %s", plural.Count(f.Chats, "chat"), plural.Count(f.Targets, "token")))
	}
	if passes := float64(rowsOfRun) / float64(f.Rows); passes < 0.995 {
		parts = append(parts, fmt.Sprintf("the run takes %s, %.2g%% of them", plural.Count(rowsOfRun, "row"), 100*passes))
	} else if text := humanize.FtoaWithDigits(passes+0.005, 2); text == "1" {
		parts = append(parts, "the run makes 1 pass")
	} else {
		parts = append(parts, "the run makes "+text+" passes")
	}
	if f.Dropped > 0 {
		parts = append(parts, "left out "+plural.Count(f.Dropped, "chat")+" longer than a row")
	}
	if len(c.ignored) > 0 {
		parts = append(parts, describeIgnored(c.ignored))
	}
	return strings.Join(parts, "; ")
}

// Close releases the corpus. Its entry stays in the cache.
func (c *Corpus) Close() error { return c.file.Close() }

const tokenSize = 4

func storeTokens(stored []byte, tokens []packed.Token) []byte {
	for _, t := range tokens {
		stored = binary.LittleEndian.AppendUint32(stored, uint32(t))
	}
	return stored
}

func loadTokens(tokens []packed.Token, stored []byte) []packed.Token {
	for ; len(stored) >= tokenSize; stored = stored[tokenSize:] {
		tokens = append(tokens, packed.Token(binary.LittleEndian.Uint32(stored)))
	}
	return tokens
}
