package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/model"
	"go.yaml.in/yaml/v3"
)

// Job is what there is to do for one run.
type Job struct {
	Name      string         `json:"name"`
	Settings  model.Settings `json:"settings"`
	Trainable int            `json:"trainable"`
	Trained   bool           `json:"trained"`
	Evaluated bool           `json:"evaluated"`

	dir         string
	train, eval []string // the flags that decide the outcome; folders and hardware do not
}

// record is done.json.
type record struct {
	Version int      `json:"format_version"`
	Train   []string `json:"train"`
	Eval    []string `json:"eval,omitempty"`
}

const (
	recordVersion = 1
	recordName    = "done.json"
	trainName     = "train"
)

// Plan checks each run's settings against the model, and finds what is already done under out.
// overrides win over the file's settings.
func (s *Sweep) Plan(c model.Config, out string, overrides []model.Choice) ([]*Job, error) {
	sources := []string{flag("model", s.Model)}
	for _, name := range s.Data {
		sources = append(sources, flag("data", name))
	}
	if s.TextField != "" {
		sources = append(sources, flag("text-field", s.TextField))
	}
	var jobs []*Job
	for _, run := range s.Runs {
		settings, err := model.Resolve(c, s.Settings, run.Settings, overrides)
		if err != nil {
			return nil, fmt.Errorf("run %s: %w", run.Name, err)
		}
		choices, err := choicesOf(settings)
		if err != nil {
			return nil, err
		}
		job := &Job{
			Name: run.Name, Settings: settings, Trainable: model.Trainable(c, settings), dir: filepath.Join(out, run.Name),
			train: slices.Concat(sources, Flags(choices...)), eval: append([]string{flag("model", s.Model)}, Flags(s.Eval...)...),
		}
		if err := job.recall(); err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

func choicesOf(settings model.Settings) ([]model.Choice, error) {
	var node yaml.Node
	if err := node.Encode(settings); err != nil {
		return nil, err
	}
	return model.ChoicesOf("", &node)
}

// flag joins the value to its name, so that it cannot be taken for another flag.
func flag(name, value string) string { return "--" + name + "=" + value }

// Flags spells choices as a command's flags.
func Flags(choices ...model.Choice) []string {
	flags := make([]string, len(choices))
	for i, c := range choices {
		flags[i] = flag(strings.ReplaceAll(Spelling(c.Key), "_", "-"), c.Value)
	}
	return flags
}

// State says what Plan found left to do.
func (j *Job) State() string {
	switch {
	case j.Evaluated:
		return "done"
	case j.Trained:
		return "to evaluate"
	}
	return "to train and evaluate"
}

func (j *Job) trainDir() string { return filepath.Join(j.dir, trainName) }

// IsTrainDir reports whether a folder is where a sweep trained a run, whose name is then the parent's.
func IsTrainDir(dir string) bool {
	_, err := os.Stat(filepath.Join(filepath.Dir(dir), recordName))
	return err == nil && filepath.Base(dir) == trainName
}

// EvalDir is the folder of the job's results.
func (j *Job) EvalDir() string { return filepath.Join(j.dir, "eval") }

func (j *Job) recall() error {
	path := filepath.Join(j.dir, recordName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var done record
	err = json.Unmarshal(text, &done)
	if done.Version > recordVersion {
		return fmt.Errorf("%s has format version %d, and this ndl reads up to %d: upgrade ndl", path, done.Version, recordVersion)
	} else if err != nil {
		return fmt.Errorf("%s: %w: delete the file; no training is lost by that", path, err)
	}
	_, noAdapter := model.OpenAdapter(j.trainDir())
	_, noResults := results.Load(j.EvalDir())
	j.Trained = slices.Equal(done.Train, j.train) && noAdapter == nil
	j.Evaluated = j.Trained && slices.Equal(done.Eval, j.eval) && noResults == nil
	return nil
}

func (j *Job) remember(done record) error {
	text, err := json.MarshalIndent(done, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(j.dir, recordName), append(text, '\n'), 0o644, renameio.WithTempDir(j.dir))
}

// Commands are how jobs are done: each is a program and its first arguments, which say where to compute.
type Commands struct {
	Train, Eval []string
	Log         io.Writer // gets all that they print
}

// Do trains and evaluates, unless that is done. If ctx ends, the running command gets SIGTERM and time to save.
func (j *Job) Do(ctx context.Context, c Commands) error {
	if !j.Trained {
		if err := c.run(ctx, c.Train, j.train, flag("out", j.trainDir())); err != nil {
			return fmt.Errorf("training %s: %w", j.Name, err)
		}
		if err := j.remember(record{recordVersion, j.train, nil}); err != nil {
			return err
		}
	}
	if j.Evaluated {
		return nil
	}
	if err := c.run(ctx, c.Eval, j.eval, flag("adapter", j.trainDir()), flag("out", j.EvalDir())); err != nil {
		return fmt.Errorf("evaluating %s: %w", j.Name, err)
	}
	return j.remember(record{recordVersion, j.train, j.eval})
}

func (c Commands) run(ctx context.Context, command, flags []string, folders ...string) error {
	cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], flags, folders)...)
	cmd.Stdout, cmd.Stderr = c.Log, c.Log
	// In the terminal's group it would get Ctrl-C as well as our signal, and a second one stops it unsaved.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}
