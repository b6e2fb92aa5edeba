package coordinator

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/ndlora/ndl/model"
)

const (
	checkpointFormat = "step-%08d.ckpt"
	keptCheckpoints  = 3
)

// checkpoint is the File of a model.State.
type checkpoint struct {
	*io.SectionReader
	step int
	file *os.File // nil for the state before the first step, which is never stored
}

// read is model.ReadState. It may run beside other reads.
func (c *checkpoint) read(size int, take func(vector, first int, piece []float32)) error {
	state, err := model.ReadState(io.NewSectionReader(c, 0, c.Size()), size, take)
	if err == nil && state.Step != c.step {
		err = fmt.Errorf("it holds step %d", state.Step)
	}
	return err
}

func (c *checkpoint) close() {
	if c != nil && c.file != nil {
		c.file.Close()
	}
}

func (f *folder) checkpointPath(step int) string {
	return f.path(checkpointsName, fmt.Sprintf(checkpointFormat, step))
}

// checkpoints lists the steps that are saved, the newest first.
func (f *folder) checkpoints() ([]int, error) {
	entries, err := os.ReadDir(f.path(checkpointsName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var steps []int
	for _, e := range entries {
		var step int
		if _, err := fmt.Sscanf(e.Name(), checkpointFormat, &step); err == nil && e.Name() == fmt.Sprintf(checkpointFormat, step) {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	slices.Reverse(steps)
	return steps, nil
}

// save makes what fill writes the checkpoint of a step, whole or not at all, and prunes the
// older ones. It may run beside anything but save and newest.
func (f *folder) save(step int, fill func(io.Writer) error) error {
	dir, path := f.path(checkpointsName), f.checkpointPath(step)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := removeUnfinished(dir); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer file.Cleanup()
	if err := fill(file); err != nil {
		return err
	}
	// After a power cut, no checkpoint may be ahead of the results, nor gone before its successor is there.
	if err := errors.Join(f.metrics.sync(), f.heldOut.sync()); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	if err := syncPath(dir); err != nil {
		return err
	}
	steps, err := f.checkpoints()
	for _, old := range steps[min(len(steps), keptCheckpoints):] {
		err = errors.Join(err, os.Remove(f.checkpointPath(old)))
	}
	return err
}

// removeUnfinished clears away what a coordinator was writing when it was killed.
func removeUnfinished(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".step-") {
			err = errors.Join(err, os.Remove(filepath.Join(dir, e.Name())))
		}
	}
	return err
}

// newest opens the last checkpoint that is sound, if any is. Damaged ones are named and set aside.
func (f *folder) newest(size int, warn func(string)) (*checkpoint, error) {
	steps, err := f.checkpoints()
	if err != nil {
		return nil, err
	}
	for _, step := range steps {
		path := f.checkpointPath(step)
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		found := &checkpoint{io.NewSectionReader(file, 0, info.Size()), step, file}
		if err = found.read(size, func(int, int, []float32) {}); err == nil {
			return found, nil
		}
		if found.close(); errors.Is(err, model.ErrNewerState) {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		warn(fmt.Sprintf("checkpoint %s is damaged: %v; it is set aside, and the one before it is used", path, err))
		if err := os.Rename(path, path+".damaged"); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
