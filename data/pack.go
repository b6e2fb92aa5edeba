package data

import (
	"io"

	"github.com/ndlora/ndl/packed"
)

const (
	// opensChat marks the first token of a document that must stay within one row.
	opensChat = packed.Opens | packed.Given
	// padding fills a short row on the disk.
	padding = ^packed.Token(0)
)

// packer lays documents end to end and cuts them into rows. Text is cut wherever a row ends.
// A chat that a row's end would cut moves to the next row, and leaves the row short.
type packer struct {
	out    io.Writer
	width  int
	facts  *facts
	row    packed.Row
	chat   int  // where in row the last document starts, if it is a chat; else -1
	keep   bool // whether row holds a chat, and so is kept even if the data ends within it
	stored []byte
	err    error
}

func newPacker(out io.Writer, seqLen int, facts *facts) *packer {
	return &packer{out: out, width: seqLen + 1, facts: facts, chat: -1}
}

func (p *packer) add(t packed.Token) {
	if t&packed.Opens != 0 {
		p.chat = -1
	}
	if len(p.row) == p.width {
		if p.chat > 0 {
			p.write(p.chat)
			p.chat = 0
		} else {
			p.write(p.width)
			p.keep = false
		}
	}
	if t&opensChat == opensChat {
		p.chat, p.keep = len(p.row), true
		p.facts.Chats++
	}
	p.row = append(p.row, t)
}

// finish drops a last row of text that is not full.
func (p *packer) finish() error {
	if p.keep || len(p.row) == p.width {
		p.write(len(p.row))
	}
	return p.err
}

// write makes a row of the first n tokens, unless they are too few to hold a target.
func (p *packer) write(n int) {
	if n > 1 && p.err == nil {
		p.stored = storeTokens(p.stored[:0], p.row[:n])
		for range p.width - n {
			p.stored = storeTokens(p.stored, []packed.Token{padding})
		}
		_, p.err = p.out.Write(p.stored)
		p.facts.Rows++
		p.facts.Tokens += int64(n)
		p.facts.Targets += int64(packed.Targets([]packed.Row{p.row[:n]}))
	}
	p.row = append(p.row[:0], p.row[n:]...)
}
