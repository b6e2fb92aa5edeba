package results

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ErrNone is what Find returns for a folder without results.
var ErrNone = errors.New("holds no " + runName + ": name a folder that `ndl eval --out` or `ndl sweep` wrote")

// Load reads the results in a folder.
func Load(dir string) (*Run, error) {
	run := &Run{Dir: dir, Name: dir}
	if err := readJSON(filepath.Join(dir, runName), run); err != nil {
		return nil, err
	}
	if run.Tasks == nil {
		run.Tasks = map[string]Task{}
	}
	return run, nil
}

// Find loads all results in or under the folders: in the folders' order, and within
// one, oldest first. Each run is named by the part of its path that sets it apart.
func Find(dirs ...string) ([]*Run, error) {
	var runs []*Run
	var paths []string
	for _, dir := range dirs {
		found, err := findAll(dir, runName)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s %w", dir, ErrNone)
		}
		first := len(runs)
		for _, folder := range found {
			run, err := Load(folder)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(paths, folder) {
				runs, paths = append(runs, run), append(paths, folder)
			}
		}
		slices.SortStableFunc(runs[first:], func(a, b *Run) int { return a.Started.Compare(b.Started) })
	}
	for _, run := range runs {
		run.Name = shortName(run.Dir, paths)
	}
	return runs, nil
}

// findAll lists the absolute paths of the folders, in or under dir, that hold a file of this name.
func findAll(dir, name string) ([]string, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(root); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no folder %s: name one that `ndl eval --out` or `ndl sweep` wrote", dir)
	}
	if filepath.Base(root) == name {
		root = filepath.Dir(root)
	}
	var folders []string
	// With the last slash, a root that is a link is followed.
	err = filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == name {
			folders = append(folders, filepath.Dir(path))
		}
		return err
	})
	return folders, err
}

// shortName is the least tail of path that none of the others ends in. It leaves out
// a last folder named eval, which says nothing.
func shortName(path string, all []string) string {
	telling := func(path string) string {
		path = filepath.ToSlash(path)
		if parent, ok := strings.CutSuffix(path, "/eval"); ok && !slices.Contains(all, parent) {
			return parent
		}
		return path
	}
	parts := strings.Split(telling(path), "/")
	for first := len(parts) - 1; first > 0; first-- {
		tail := strings.Join(parts[first:], "/")
		if !slices.ContainsFunc(all, func(other string) bool { return other != path && strings.HasSuffix(telling(other), "/"+tail) }) {
			return tail
		}
	}
	return path
}

// Samples reads the records of a finished task, in the order of its rows.
func (r *Run) Samples(task string) ([]Sample, error) {
	path, err := samplesPath(r.Dir, task)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	spec := r.Tasks[task].Spec
	samples, _, err := readSamples(file, spec)
	if err == nil && (len(samples) != spec.N || spec.N == 0) {
		err = fmt.Errorf("%s holds %d of %d samples: run the same `ndl eval` again to finish it", path, len(samples), spec.N)
	}
	return inOrder(samples), err
}

func inOrder(samples map[int]Sample) []Sample {
	return slices.SortedFunc(maps.Values(samples), func(a, b Sample) int { return a.Index - b.Index })
}

// header is the first line of a file of samples.
type header struct {
	Version int  `json:"format_version"`
	Task    Spec `json:"task"`
}

// readSamples returns the samples by index, and the bytes that they end at. A last line
// without its end was being written when the evaluation stopped, and does not count.
func readSamples(file *os.File, spec Spec) (samples map[int]Sample, end int64, err error) {
	samples = map[int]Sample{}
	reader := bufio.NewReader(file)
	for number := 1; ; number++ {
		line, err := reader.ReadBytes('\n')
		switch {
		case errors.Is(err, io.EOF):
			return samples, end, nil
		case err == nil && number == 1:
			err = checkHeader(file.Name(), line, spec)
		case err == nil:
			if err = addSample(samples, line, spec.N); err != nil {
				err = fmt.Errorf("%s:%d: %w: delete the file and evaluate again", file.Name(), number, err)
			}
		}
		if err != nil {
			return nil, 0, err
		}
		end += int64(len(line))
	}
}

func checkHeader(path string, line []byte, spec Spec) error {
	var h header
	if err := decode(path, line, &h); err != nil {
		return err
	}
	if diff := h.Task.Diff(spec); diff != "" {
		return fmt.Errorf("%s holds another form of this task (%s): use another --out", path, diff)
	}
	return nil
}

func addSample(samples map[int]Sample, line []byte, n int) error {
	s := Sample{Index: -1}
	if err := json.Unmarshal(line, &s); err != nil {
		return err
	}
	if _, twice := samples[s.Index]; twice || s.Index < 0 || s.Index >= n {
		return fmt.Errorf("sample %d is repeated, or is not one of the task's %d", s.Index, n)
	}
	samples[s.Index] = s
	return nil
}
