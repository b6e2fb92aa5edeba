package compare

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/stats"
)

// Comparison is runs side by side.
type Comparison struct {
	Tasks []results.Spec `json:"tasks"`
	Runs  []*Entry       `json:"runs"`
	// Averaged are the hallucination tasks that all runs have.
	Averaged []string `json:"averaged_tasks"`
	// Warnings name what else differs between the evaluations.
	Warnings []string  `json:"warnings,omitempty"`
	Examples []Example `json:"-"`
}

// Entry is one run's part of a Comparison.
type Entry struct {
	Name string `json:"name"`
	*results.Run
	Baseline string             `json:"baseline,omitempty"` // empty for a baseline that has none
	Changes  map[string]*Change `json:"changes,omitempty"`  // by task
	// MeanRelative and MeanDiversity are taken over the Averaged tasks.
	MeanRelative  *float64 `json:"mean_relative,omitempty"`
	MeanDiversity *float64 `json:"mean_diversity,omitempty"`
}

// Change is a score minus the baseline's.
type Change struct {
	stats.Difference
	Holm     float64  `json:"holm_p"`             // p, corrected for the run's number of tasks
	Relative *float64 `json:"relative,omitempty"` // to the baseline's score, unless that is 0
}

// Example is one row and each run's reply to it.
type Example struct {
	Task    string
	Replies map[string]results.Sample // by run
}

// Runs tests each run against its baseline. That is the run named baseline or, if the name is empty,
// the single-stream run of the same total rank, or else the first single-stream run, or else the first.
func Runs(runs []*results.Run, baseline string) (*Comparison, error) {
	tasks, err := tasksOf(runs)
	if err != nil {
		return nil, err
	}
	bases, err := baselines(runs, baseline)
	if err != nil {
		return nil, err
	}
	c := &Comparison{Tasks: tasks, Averaged: hallucinationTasks(runs, tasks), Warnings: warnings(runs, tasks)}
	for i, run := range runs {
		entry := &Entry{Name: run.Name, Run: run, Changes: map[string]*Change{}}
		if bases[i] != run {
			entry.Baseline = bases[i].Name
		}
		c.Runs = append(c.Runs, entry)
	}
	for _, task := range tasks {
		if err := c.test(task.Name, bases); err != nil {
			return nil, err
		}
	}
	for _, entry := range c.Runs {
		entry.correct()
		entry.average(c.Averaged)
	}
	return c, nil
}

func warnings(runs []*results.Run, tasks []results.Spec) []string {
	var all []string
	for _, run := range runs {
		if first := runs[0]; run.Precision != first.Precision || run.MaxLength != first.MaxLength {
			all = append(all, fmt.Sprintf("%s was evaluated in %s with --max-length %d, but %s in %s with %d.",
				run.Name, run.Precision, run.MaxLength, first.Name, first.Precision, first.MaxLength))
		}
		if len(run.Tasks) < len(tasks) {
			all = append(all, fmt.Sprintf("%s has only %d of the %d tasks.", run.Name, len(run.Tasks), len(tasks)))
		}
	}
	return all
}

// test pairs the runs on one task.
func (c *Comparison) test(task string, bases []*results.Run) error {
	samples := map[string][]results.Sample{}
	for _, entry := range c.Runs {
		if !has(entry.Run, task) {
			continue
		}
		var err error
		if samples[entry.Name], err = entry.Samples(task); err != nil {
			return err
		}
	}
	for i, entry := range c.Runs {
		if samples[entry.Name] == nil || samples[entry.Baseline] == nil {
			continue
		}
		before, weights := results.Scores(samples[entry.Baseline])
		after, _ := results.Scores(samples[entry.Name])
		change := &Change{Difference: stats.Compare(before, after, weights)}
		if base := bases[i].Tasks[task].Score.Value; base != 0 {
			change.Relative = new(change.Value / base)
		}
		entry.Changes[task] = change
	}
	c.Examples = append(c.Examples, examples(task, samples)...)
	return nil
}

const examplesPerTask = 3

// examples takes the first rows on which the runs' scores differ, and then the first of the rest.
func examples(task string, samples map[string][]results.Sample) []Example {
	var differing, agreeing []Example
	for row := 0; len(differing) < examplesPerTask; row++ {
		example, scores, replied := Example{task, map[string]results.Sample{}}, []float64{}, false
		for name, all := range samples {
			if row < len(all) {
				example.Replies[name], scores = all[row], append(scores, all[row].Score)
				replied = replied || all[row].Reply != ""
			}
		}
		if len(scores) == 0 {
			break
		}
		if replied && !stats.Constant(scores) {
			differing = append(differing, example)
		} else if replied && len(agreeing) < examplesPerTask {
			agreeing = append(agreeing, example)
		}
	}
	all := append(differing, agreeing...)
	return all[:min(len(all), examplesPerTask)]
}

func (e *Entry) correct() {
	var changes []*Change
	var ps []float64
	for _, change := range e.Changes {
		changes, ps = append(changes, change), append(ps, change.P)
	}
	for i, p := range stats.Holm(ps) {
		changes[i].Holm = p
	}
}

func (e *Entry) average(tasks []string) {
	if len(tasks) == 0 {
		return
	}
	if _, d := means(e.Run, tasks); e.Streams() > 1 {
		e.MeanDiversity = &d
	}
	sum := 0.0
	for _, task := range tasks {
		change := e.Changes[task]
		if change == nil || change.Relative == nil {
			return
		}
		sum += *change.Relative
	}
	e.MeanRelative = new(sum / float64(len(tasks)))
}

// Best is the run that scores best on one of the tasks; in a tie, that with the fewest streams.
func (c *Comparison) Best(task results.Spec) *Entry {
	entries := slices.DeleteFunc(slices.Clone(c.Runs), func(e *Entry) bool { return !has(e.Run, task.Name) })
	return slices.MaxFunc(entries, func(a, b *Entry) int {
		return cmp.Or(cmp.Compare(task.Better()*a.Tasks[task.Name].Score.Value, task.Better()*b.Tasks[task.Name].Score.Value),
			b.Streams()-a.Streams())
	})
}
