package coordinator

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/ndlora/ndl/model"
)

// maxLine is far more than a Record takes.
const maxLine = 64 << 10

// Record is the result of a step, or of the evaluation on held-out data that followed it.
type Record struct {
	model.Metrics
	TokensPerSecond float64 `json:"tokens_per_s,omitempty"`
	HeldOut         bool    `json:"-"`
}

// line is the record as a journal holds it. A step has its rate and gradient even where they are 0.
func (r Record) line() ([]byte, error) {
	if r.HeldOut {
		return json.Marshal(r)
	}
	return json.Marshal(struct {
		Record
		LR       float64 `json:"lr"`
		GradNorm float64 `json:"grad_norm"`
	}{r, r.LR, r.GradNorm})
}

// journal is a file with a line of JSON for each record, in the order of steps. It is made
// by the first line that is added.
type journal struct {
	path    string
	file    *os.File
	records []Record
	ends    []int64 // of each record's line
}

// readJournal reads up to the first line that a crash has spoilt, which the next write replaces.
// With everyStep, that includes a line that skips a step.
func readJournal(path string, everyStep bool) (*journal, error) {
	j := &journal{path: path}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return j, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return j, j.read(file, everyStep)
}

func (j *journal) read(r io.Reader, everyStep bool) error {
	lines := bufio.NewReaderSize(r, maxLine)
	for end := int64(0); ; {
		line, err := lines.ReadSlice('\n')
		if err == io.EOF || err == bufio.ErrBufferFull {
			return nil
		} else if err != nil {
			return err
		}
		end += int64(len(line))
		// An editor may have added a byte order mark or blank lines.
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) == 0 {
			continue
		}
		var r Record
		if json.Unmarshal(line, &r) != nil || r.Step <= j.last() || everyStep && r.Step != j.last()+1 {
			return nil
		}
		j.records, j.ends = append(j.records, r), append(j.ends, end)
	}
}

// last is the step of the last record, or 0.
func (j *journal) last() int {
	if len(j.records) == 0 {
		return 0
	}
	return j.records[len(j.records)-1].Step
}

func (j *journal) size() int64 {
	if len(j.ends) == 0 {
		return 0
	}
	return j.ends[len(j.ends)-1]
}

// add writes a whole line or none. The line outlives this process, and with sync the machine too.
func (j *journal) add(r Record) error {
	line, err := r.line()
	if err != nil {
		return err
	}
	if j.file == nil {
		if err := j.open(); err != nil {
			return err
		}
	}
	n, err := j.file.Write(append(line, '\n'))
	if err != nil {
		j.file.Truncate(j.size()) // if this fails too, the next reader drops the rest
		return err
	}
	j.records, j.ends = append(j.records, r), append(j.ends, j.size()+int64(n))
	return nil
}

func (j *journal) open() (err error) {
	if j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
		return err
	}
	return j.file.Truncate(j.size())
}

// cut forgets the records after a step.
func (j *journal) cut(step int) error {
	keep := slices.IndexFunc(j.records, func(r Record) bool { return r.Step > step })
	if keep < 0 {
		return nil
	}
	j.records, j.ends = j.records[:keep], j.ends[:keep]
	return os.Truncate(j.path, j.size())
}

// sync puts what has been added on the disk. Any goroutine may call it.
func (j *journal) sync() error {
	if err := syncPath(j.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (j *journal) close() {
	if j != nil && j.file != nil {
		j.file.Close()
	}
}
