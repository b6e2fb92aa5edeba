package report

import (
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/model"
)

// Comparison gives the tables of a comparison, the most general first.
func Comparison(c *compare.Comparison) []Table {
	tables := []Table{runs(c), scores(c)}
	if further := further(c); len(further.Rows) > 0 {
		tables = append(tables, further)
	}
	if tests := tests(c); len(tests.Rows) > 0 {
		tables = append(tables, best(c), changes(c), tests)
	}
	return tables
}

func runs(c *compare.Comparison) Table {
	t := Table{
		Name: "runs", Title: "Runs (the paper's Table 4)", Notes: slices.Clone(c.Warnings),
		Header: []string{"Run", "Model", "P", "LoRA", "Targets", "BT", "Trainable", "GFLOP", "Baseline", "D", "Mean Δ%"},
	}
	for _, run := range c.Runs {
		lora, targets, barlow, flop := text("none"), Cell{}, Cell{}, Cell{}
		if s := run.Settings; s != nil {
			lora, targets = text(describeLoRA(s)), text(describeTargets(s))
			flop = number("%.3g", cost.Count(run.Config, *s).Total/1e9)
			if s.Barlow() {
				barlow = text(fmt.Sprint("layer ", s.BTLayer))
			}
		}
		t.add(text(run.Name), text(filepath.Base(run.Model)), count(run.Streams()), lora, targets, barlow, large(run.Trainable), flop,
			text(run.Baseline), optional("%.4f", run.MeanDiversity), percent(run.MeanRelative))
	}
	t.note("GFLOP is the cost of training on a token. D runs from 0 for orthogonal streams to 1 for collapsed ones.")
	if len(c.Averaged) > 0 {
		t.note("D and the change from the baseline are means over %s.", strings.Join(c.Averaged, ", "))
	}
	return t
}

func describeLoRA(s *model.Settings) string {
	size := fmt.Sprintf("r%d α%v", s.Rank, s.Alpha)
	switch {
	case s.Streams == 1:
		return size
	case s.SharedLoRA:
		return size + " shared"
	}
	return size + " each"
}

func describeTargets(s *model.Settings) string {
	if slices.Equal(s.Targets, model.Targets) {
		return "all"
	}
	return strings.ReplaceAll(strings.Join(s.Targets, " "), "_proj", "")
}

const lowerNote = "In bits_per_byte, lower is better."

func scores(c *compare.Comparison) Table {
	t := Table{Name: "scores", Title: "Scores (Tables 2 and 7 to 11)", Header: []string{"Task", "Metric", "n"}}
	for _, run := range c.Runs {
		t.Header = append(t.Header, run.Name)
	}
	for _, spec := range c.Tasks {
		row, top := []Cell{text(spec.Name), text(spec.Metric), count(spec.N)}, c.Best(spec).Tasks[spec.Name].Score.Value
		for _, run := range c.Runs {
			cell := Cell{}
			if task, ok := run.Tasks[spec.Name]; ok {
				cell = number("%.3f", task.Score.Value)
				cell.Strong = task.Score.Value == top && len(c.Runs) > 1
				if change := run.Changes[spec.Name]; change != nil {
					cell = cell.starred(change.P)
				}
				if i := task.Score.Interval; i != nil {
					cell.Text += fmt.Sprintf(" ±%.3f", (i.High-i.Low)/2)
				}
			}
			row = append(row, cell)
		}
		t.add(row...)
	}
	t.note("± is half the 95%% interval. Stars mark a difference from the run's baseline, either way and uncorrected: %s. %s", starsNote, lowerNote)
	return t
}

func best(c *compare.Comparison) Table {
	t := Table{
		Name: "best", Title: "Best P for each task (Table 1)",
		Header: []string{"Category", "Task", "Run", "P", "Score", "Δ%", "p"},
	}
	for _, spec := range c.Tasks {
		run, relative, p := c.Best(spec), Cell{}, Cell{}
		if change := run.Changes[spec.Name]; change != nil {
			relative, p = percent(change.Relative), pValue(change.P)
		}
		t.add(text(spec.Category), text(spec.Name), text(run.Name), count(run.Streams()),
			number("%.3f", run.Tasks[spec.Name].Score.Value), relative, p)
	}
	t.note("The best of %d runs was picked on the same rows that test it, so its gain and its p flatter it.", len(c.Runs))
	return t
}

func changes(c *compare.Comparison) Table {
	t := Table{Name: "changes", Title: "Change from the baseline (Table 6)", Header: []string{"Task"}}
	for _, spec := range c.Tasks {
		t.add(text(spec.Name))
	}
	for _, run := range c.Runs {
		if run.Baseline == "" {
			continue
		}
		t.Header = append(t.Header, run.Name)
		for i, spec := range c.Tasks {
			cell := Cell{}
			if change := run.Changes[spec.Name]; change != nil && change.Relative != nil {
				cell = percent(change.Relative).starred(change.Holm)
			}
			t.Rows[i] = append(t.Rows[i], cell)
		}
	}
	t.note("In percent of the baseline's score. Here the stars are after Holm's correction. %s", lowerNote)
	return t
}

func tests(c *compare.Comparison) Table {
	t := Table{
		Name: "tests", Title: "Paired tests",
		Header: []string{"Run", "Baseline", "Task", "Δ", "95% from", "to", "Test", "p", "Holm p"},
	}
	for _, run := range c.Runs {
		for _, spec := range c.Tasks {
			if change := run.Changes[spec.Name]; change != nil {
				low, high := ends("%+.4f", change.Interval)
				t.add(text(run.Name), text(run.Baseline), text(spec.Name), number("%+.4f", change.Value), low, high,
					text(change.Test), pValue(change.P), pValue(change.Holm))
			}
		}
	}
	t.Folded = len(t.Rows) > 2*len(c.Tasks)
	t.note("Holm's p allows for the number of tasks that the run is tested on. The tests cover the choice of rows, not that of the training seed.")
	return t
}

// finished yields each task with each run that has finished it.
func finished(c *compare.Comparison) iter.Seq2[results.Task, string] {
	return func(yield func(results.Task, string) bool) {
		for _, spec := range c.Tasks {
			for _, run := range c.Runs {
				if task, ok := run.Tasks[spec.Name]; ok && !yield(task, run.Name) {
					return
				}
			}
		}
	}
}

var aurocs = []string{results.DisagreementAUROC, results.ProbabilityAUROC}

func extras(task results.Task, keys []string) []Cell {
	cells := make([]Cell, len(keys))
	for i, key := range keys {
		if value, ok := task.Extra[key]; ok {
			cells[i] = number("%.3f", value)
		}
	}
	return cells
}

// further holds what a task's score should never be read without.
func further(c *compare.Comparison) Table {
	seen := map[string]float64{}
	for task := range finished(c) {
		maps.Copy(seen, task.Extra)
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(seen)), func(key string) bool { return slices.Contains(aurocs, key) })
	t := Table{Name: "further", Title: "Further scores", Header: append([]string{"Task", "Run", "Score"}, keys...)}
	for task, run := range finished(c) {
		if cells := extras(task, keys); slices.ContainsFunc(cells, func(c Cell) bool { return c.Value != nil }) {
			t.add(append([]Cell{text(task.Name), text(run), number("%.3f", task.Score.Value)}, cells...)...)
		}
	}
	t.note("Where a reply must be Yes or No, any other is wrong, so a gain may only mean that more replies could be read.")
	return t
}

func details(c *compare.Comparison) Table {
	t := Table{
		Name: "details", Title: "Intervals, diversity and AUROC", Folded: true,
		Header: append([]string{"Task", "Run", "Shots", "Score", "95% from", "to", "D", "Prompts cut"}, aurocs...),
	}
	for task, run := range finished(c) {
		low, high := ends("%.4f", task.Score.Interval)
		t.add(append([]Cell{
			text(task.Name), text(run), count(task.Shots), number("%.4f", task.Score.Value), low, high,
			optional("%.4f", task.Diversity), count(task.Truncated),
		}, extras(task, aurocs)...)...)
	}
	t.note("An AUROC above 0.5 means that wrong answers come with more disagreement between streams, or with less probability.")
	return t
}

func replies(c *compare.Comparison) Table {
	t := Table{
		Name: "replies", Title: "Some replies", Folded: true,
		Header: []string{"Task", "Row", "End of the prompt", "Expected", "Run", "Reply", "Score"},
	}
	for _, example := range c.Examples {
		first := true
		for _, run := range c.Runs {
			s, ok := example.Replies[run.Name]
			if !ok {
				continue
			}
			prompt, expected := Cell{}, Cell{}
			if first {
				prompt, expected, first = text(tail(s.Prompt)), text(s.Expected), false
			}
			t.add(text(example.Task), count(s.Index+1), prompt, expected, text(run.Name), text(s.Reply), number("%.3g", s.Score))
		}
	}
	t.note("Rows on which the runs differ come first. Each run's samples folder holds all rows.")
	return t
}

func tail(prompt string) string {
	const shown = 240
	if runes := []rune(prompt); len(runes) > shown {
		return "…" + string(runes[len(runes)-shown:])
	}
	return prompt
}

// Corruption gives the paper's Table 3 for some experiments.
func Corruption(experiments ...*results.Corruption) (Table, error) {
	t := Table{
		Name: "corruption", Title: "Corrupting diversity (Table 3)",
		Header: []string{"Run", "Share", "Task", "ΔD", "Δ score", "SE", "Cohen's d", "p", "N"},
	}
	for _, c := range experiments {
		effects, err := c.Effects()
		if err != nil {
			return t, err
		}
		for _, e := range effects {
			t.add(text(c.Name), number("%v", c.Share), text(e.Task), number("%+.4f", e.DeltaD), number("%+.4f", e.DeltaScore),
				number("%.4f", e.StandardError), number("%+.3f", e.CohensD), pValue(e.P), count(e.N))
		}
	}
	t.note("At a share of positions, one stream's final state is replaced by another's. p joins the seeds' paired t-tests by Fisher's method.")
	return t, nil
}
