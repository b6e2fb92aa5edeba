package results

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/ndlora/ndl/model"
)

// Writer holds a folder against other evaluations until Close.
type Writer struct {
	Run  *Run
	lock *flock.Flock
}

// Create starts a folder of results, or reopens one of the same setup.
func Create(dir string, setup Setup) (*Writer, error) {
	if err := os.MkdirAll(filepath.Join(dir, samplesName), 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockName))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another evaluation is writing to %s: wait for it, or use another --out", dir)
	}
	run, err := Load(dir)
	if errors.Is(err, fs.ErrNotExist) {
		run, err = start(dir, setup)
	} else if err == nil && run.diff(setup) != "" {
		run, err = run.replace(setup)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return &Writer{run, lock}, nil
}

func start(dir string, setup Setup) (*Run, error) {
	if strays, _ := os.ReadDir(filepath.Join(dir, samplesName)); len(strays) > 0 {
		return nil, fmt.Errorf("%s has samples but no %s to say whose they are: use another --out", dir, runName)
	}
	run := &Run{Version: version, Setup: setup, Started: time.Now().UTC(), Tasks: map[string]Task{}, Dir: dir, Name: dir}
	if setup.Settings != nil {
		run.Trainable = model.Trainable(setup.Config, *setup.Settings)
	}
	return run, run.save()
}

// replace gives the folder to another setup only if no row is recorded in it. That is how an
// evaluation leaves it that failed at its start, and whose flags are now mended.
func (r *Run) replace(setup Setup) (*Run, error) {
	taken := fmt.Errorf("%s holds other results (there, %s): use another --out", r.Dir, r.diff(setup))
	logs, err := os.ReadDir(filepath.Join(r.Dir, samplesName))
	if err != nil || len(r.Tasks) > 0 {
		return nil, cmp.Or(err, taken)
	}
	for _, log := range logs {
		if text, _ := os.ReadFile(filepath.Join(r.Dir, samplesName, log.Name())); !onlyHeader(text) {
			return nil, taken
		}
	}
	for _, log := range logs {
		if err := os.Remove(filepath.Join(r.Dir, samplesName, log.Name())); err != nil {
			return nil, err
		}
	}
	return start(r.Dir, setup)
}

func onlyHeader(log []byte) bool {
	var h header
	return json.Unmarshal(log, &h) == nil && h.Version > 0 && h.Task.Name != ""
}

func (r *Run) save() error { return writeJSON(filepath.Join(r.Dir, runName), r) }

// Close releases the folder.
func (w *Writer) Close() error { return w.lock.Unlock() }

// Log collects one task's samples. Has and Append may be called from several goroutines.
type Log struct {
	run  *Run
	spec Spec

	mu      sync.Mutex
	file    *os.File
	samples map[int]Sample
}

// Begin opens a task's log, with the samples that an earlier evaluation left in it. Close it when done.
func (w *Writer) Begin(spec Spec) (*Log, error) {
	path, err := samplesPath(w.Run.Dir, spec.Name)
	if err != nil {
		return nil, err
	}
	if spec.N < 1 {
		return nil, fmt.Errorf("task %s has no rows", spec.Name)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	samples, end, err := readSamples(file, spec)
	if err == nil {
		err = file.Truncate(end)
	}
	if err == nil && end == 0 {
		err = json.NewEncoder(file).Encode(header{version, spec})
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Log{run: w.Run, spec: spec, file: file, samples: samples}, nil
}

// Has reports whether a row has been recorded.
func (l *Log) Has(index int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ok := l.samples[index]
	return ok
}

// Finished returns the task's scores, if an earlier evaluation got to the end of it.
func (l *Log) Finished() (Task, bool) {
	task, ok := l.run.Tasks[l.spec.Name]
	return task, ok && len(l.samples) == l.spec.N
}

// Append records samples, so that they outlive the process.
func (l *Log) Append(samples ...Sample) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines bytes.Buffer
	for _, s := range samples {
		line, err := json.Marshal(s)
		if err == nil {
			err = addSample(l.samples, line, l.spec.N)
		}
		if err != nil {
			return fmt.Errorf("task %s, row %d: %w", l.spec.Name, s.Index+1, err)
		}
		lines.Write(append(line, '\n'))
	}
	_, err := l.file.Write(lines.Bytes())
	return err
}

// Finish scores the task, whose samples must all be there, and adds it to results.json.
// diversity is D, and is ignored with one stream.
func (l *Log) Finish(diversity float64) (Task, error) {
	if len(l.samples) != l.spec.N {
		return Task{}, fmt.Errorf("task %s has %d of its %d samples", l.spec.Name, len(l.samples), l.spec.N)
	}
	if err := l.file.Sync(); err != nil {
		return Task{}, err
	}
	task := summarize(l.spec, inOrder(l.samples))
	if l.run.Streams() > 1 {
		task.Diversity = &diversity
	}
	l.run.Tasks[task.Name] = task
	return task, l.run.save()
}

// Close closes the log's file.
func (l *Log) Close() error { return l.file.Close() }
