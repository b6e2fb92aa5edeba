package data

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ndlora/ndl/data/hub"
	"github.com/ndlora/ndl/data/records"
	"github.com/ndlora/ndl/packed"
)

const (
	// batchSize is about how many bytes of a file one core takes at a time.
	batchSize = 128 << 10
	// bytesPerToken is a low guess, used only to stop reading ahead near the end of a file's share.
	bytesPerToken = 3
)

// A job is a stretch of a file that is yet to be tokenized.
type job struct {
	size int
	run  func(*batch) error
}

func failed(err error) job { return job{run: func(*batch) error { return err }} }

// A batch is a job's result. Documents start at the tokens marked packed.Opens.
type batch struct {
	tokens  []packed.Token
	dropped int64
	ids     []int32 // scratch
}

// encodeFile tokenizes a file with up to ahead jobs running, and hands their batches to keep in
// order, until it has given more than enough tokens. It reports whether it reached the end.
// What was read ahead in vain has no effect, so neither has the number of cores.
func (e *encoder) encodeFile(ctx context.Context, s source, enough int64, ahead int, keep func(batch) error) (whole bool, err error) {
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	file, size, err := s.open(ctx)
	if err != nil {
		return false, err
	}
	defer file.Close()
	next, stop := iter.Pull(e.jobs(s.name, file, size))
	defer stop()

	var queue []*running
	var have, queued, dropped int64
	for more := true; have <= enough; queue = slices.Delete(queue, 0, 1) {
		for more && len(queue) < ahead && have+queued/bytesPerToken <= enough {
			var j job
			if j, more = next(); more {
				queue, queued = append(queue, e.start(j)), queued+int64(j.size)
			}
		}
		if len(queue) == 0 {
			if have+dropped == 0 {
				return false, fmt.Errorf("%s holds no documents, as if its export or copy had failed: make it again, or leave it out", s.name)
			}
			return true, nil
		}
		first := queue[0]
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case err = <-first.done:
		}
		if err == nil {
			err = keep(first.batch)
		}
		if err != nil {
			return false, err
		}
		have, queued = have+int64(len(first.tokens)), queued-int64(first.size)
		dropped += first.dropped
	}
	return false, nil
}

type running struct {
	job
	batch
	done chan error
}

func (e *encoder) start(j job) *running {
	r := &running{job: j, done: make(chan error, 1)}
	go func() {
		e.cores <- struct{}{}
		defer func() { <-e.cores }()
		r.tokens = make([]packed.Token, 0, j.size/bytesPerToken)
		r.done <- j.run(&r.batch)
	}()
	return r
}

func (e *encoder) jobs(name string, file hub.File, size int64) iter.Seq[job] {
	if records.FormatOf(name) == records.Plain {
		return func(yield func(job) bool) {
			text, err := records.Text(name, file)
			if err == nil {
				err = e.plainJobs(name, text, yield)
			}
			if err != nil {
				yield(failed(fmt.Errorf("%s: %w", name, err)))
			}
		}
	}
	return func(yield func(job) bool) {
		var group []records.Record
		bytes := 0
		for record, err := range records.Read(name, file, size) {
			if err != nil {
				yield(e.recordsJob(group, bytes, err))
				return
			}
			if group, bytes = append(group, record), bytes+len(record.JSON); bytes >= batchSize {
				if !yield(e.recordsJob(group, bytes, nil)) {
					return
				}
				group, bytes = nil, 0
			}
		}
		yield(e.recordsJob(group, bytes, nil))
	}
}

// recordsJob ends with the error that cut the group short, unless it meets an earlier one.
func (e *encoder) recordsJob(group []records.Record, size int, ending error) job {
	return job{size, func(b *batch) error {
		for _, record := range group {
			if err := e.addRecord(b, record); err != nil {
				return err
			}
		}
		return ending
	}}
}

// plainJobs cuts one document of any length where the tokenizer says that it makes no difference.
func (e *encoder) plainJobs(name string, text *bufio.Reader, yield func(job) bool) error {
	t, err := e.tokenizer()
	if err != nil {
		return err
	}
	rest, at := "", records.Record{File: name, Line: 1}
	for first, last := true, false; !last; {
		var chunk strings.Builder
		chunk.WriteString(rest)
		_, err := io.CopyN(&chunk, text, int64(max(batchSize, len(rest))))
		if last = err == io.EOF; err != nil && !last {
			return err
		}
		part := chunk.String()
		if !last {
			part = part[:t.Cut(part)]
		}
		if rest = chunk.String()[len(part):]; len(rest) >= records.MaxRecord {
			return fmt.Errorf("from line %d on, over %d MiB pass without the end of a word: check that the file is text", at.Line, records.MaxRecord>>20)
		}
		if part == "" {
			continue
		}
		if !yield(e.plainJob(at, part, first, last)) {
			break
		}
		first = false
		at.Line += strings.Count(part, "\n")
	}
	return nil
}

func (e *encoder) plainJob(at records.Record, text string, first, last bool) job {
	return job{len(text), func(b *batch) error {
		if !utf8.ValidString(text) {
			for line := range strings.Lines(text) {
				if !utf8.ValidString(line) {
					return at.Errorf("%w", records.ErrEncoding)
				}
				at.Line++
			}
		}
		if err := e.addText(b, text, first, last); err != nil {
			return at.Errorf("%w", err)
		}
		return nil
	}}
}
