package results

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ndlora/ndl/eval/stats"
)

// Corruption is corruption.json: what happens to scores when, at a share of positions,
// one stream's final state is replaced by another's.
type Corruption struct {
	Version int `json:"format_version"`
	Setup
	Share float64         `json:"share"`
	Tasks []CorruptedTask `json:"tasks"`

	Name string `json:"-"` // what tables call it
}

// CorruptedTask is one task's trials, one for each seed. Fisher's method takes them to be
// independent, so they should not share rows.
type CorruptedTask struct {
	Name   string  `json:"name"`
	Trials []Trial `json:"trials"`
}

// Trial is the scores of the same rows without and with corruption, and D both ways.
type Trial struct {
	Seed       int64     `json:"seed"`
	Clean      []float64 `json:"clean"`
	Corrupted  []float64 `json:"corrupted"`
	CleanD     float64   `json:"clean_diversity"`
	CorruptedD float64   `json:"corrupted_diversity"`
}

// Effect is a row of the paper's Table 3. Changes are corrupted − clean.
type Effect struct {
	Task          string  `json:"task"`
	DeltaD        float64 `json:"delta_diversity"`
	DeltaScore    float64 `json:"delta_score"`
	StandardError float64 `json:"standard_error"` // of DeltaScore
	CohensD       float64 `json:"cohens_d"`
	P             float64 `json:"p"` // a paired t-test for each trial, joined by Fisher's method
	N             int     `json:"n"`
}

// Effects analyses each task.
func (c *Corruption) Effects() ([]Effect, error) {
	effects := make([]Effect, len(c.Tasks))
	for i, task := range c.Tasks {
		if len(task.Trials) == 0 {
			return nil, fmt.Errorf("%s has no trials: use at least 1 seed", task.Name)
		}
		var clean, corrupted, ps []float64
		deltaD := 0.0
		for _, t := range task.Trials {
			if len(t.Clean) < 2 || len(t.Clean) != len(t.Corrupted) {
				return nil, fmt.Errorf("%s, seed %d has %d clean and %d corrupted scores: a t-test needs at least 2 pairs",
					task.Name, t.Seed, len(t.Clean), len(t.Corrupted))
			}
			clean, corrupted = append(clean, t.Clean...), append(corrupted, t.Corrupted...)
			ps = append(ps, stats.PairedT(t.Clean, t.Corrupted).P)
			deltaD += (t.CorruptedD - t.CleanD) / float64(len(task.Trials))
		}
		all := stats.PairedT(clean, corrupted)
		effects[i] = Effect{task.Name, deltaD, all.Mean, all.StandardError, stats.CohensD(clean, corrupted), stats.Fisher(ps), len(clean)}
	}
	return effects, nil
}

// CheckNoCorruption says, before the work is done, whether Corruption.Save would refuse the folder.
func CheckNoCorruption(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, corruptionName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s already holds a %s: delete that, or use another --out", dir, corruptionName)
}

// Save writes the experiment into a folder that has none yet. It may be one of an evaluation.
func (c *Corruption) Save(dir string) error {
	if err := CheckNoCorruption(dir); err != nil {
		return err
	}
	c.Version = version
	return writeJSON(filepath.Join(dir, corruptionName), c)
}

// FindCorruptions loads all experiments in or under a folder, and names them as Find does.
func FindCorruptions(dir string) ([]*Corruption, error) {
	folders, err := findAll(dir, corruptionName)
	if err != nil {
		return nil, err
	}
	all := make([]*Corruption, len(folders))
	for i, folder := range folders {
		all[i] = &Corruption{Name: shortName(folder, folders)}
		if err := readJSON(filepath.Join(folder, corruptionName), all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}
