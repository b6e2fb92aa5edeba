package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/internal/suggest"
)

// tasksOf lists the tasks that any run has finished, after checking that all asked the same.
func tasksOf(runs []*results.Run) ([]results.Spec, error) {
	specs, owners := map[string]results.Spec{}, map[string]string{}
	for _, run := range runs {
		for _, name := range slices.Sorted(maps.Keys(run.Tasks)) {
			spec := run.Tasks[name].Spec
			if _, seen := specs[name]; !seen {
				specs[name], owners[name] = spec, run.Name
			} else if diff := spec.Diff(specs[name]); diff != "" {
				return nil, fmt.Errorf("%s cannot be compared with %s on %s: %s; evaluate both with the same data, --limit, shots and --seed",
					run.Name, owners[name], name, diff)
			}
		}
	}
	if len(specs) == 0 {
		return nil, fmt.Errorf("no task is finished in %s: let `ndl eval` finish one", strings.Join(names(runs), ", "))
	}
	late := func(s results.Spec) int {
		return slices.Index([]string{results.General, results.Knowledge, results.Hallucination}, s.Category)
	}
	return slices.SortedFunc(maps.Values(specs), func(a, b results.Spec) int {
		return cmp.Or(late(b)-late(a), cmp.Compare(a.Name, b.Name))
	}), nil
}

func names(runs []*results.Run) []string {
	all := make([]string, len(runs))
	for i, run := range runs {
		all[i] = run.Name
	}
	return all
}

// shared keeps the tasks that every run has finished, and whose score is a share of right answers.
func shared(runs []*results.Run, specs []results.Spec) []results.Spec {
	return slices.DeleteFunc(slices.Clone(specs), func(spec results.Spec) bool {
		return spec.Better() < 0 || slices.ContainsFunc(runs, func(r *results.Run) bool { return !has(r, spec.Name) })
	})
}

func has(run *results.Run, task string) bool {
	_, ok := run.Tasks[task]
	return ok
}

// hallucinationTasks names the shared tasks of that category.
func hallucinationTasks(runs []*results.Run, specs []results.Spec) []string {
	var tasks []string
	for _, spec := range shared(runs, specs) {
		if spec.Category == results.Hallucination {
			tasks = append(tasks, spec.Name)
		}
	}
	return tasks
}

// means averages a run's score and its D, which is 0 for one stream, over some of its tasks.
func means(run *results.Run, tasks []string) (score, diversity float64) {
	for _, name := range tasks {
		task := run.Tasks[name]
		score += task.Score.Value / float64(len(tasks))
		if task.Diversity != nil {
			diversity += *task.Diversity / float64(len(tasks))
		}
	}
	return score, diversity
}

// baselines picks each run's baseline, which for a baseline is itself.
func baselines(runs []*results.Run, chosen string) ([]*results.Run, error) {
	usual := max(0, slices.IndexFunc(runs, func(r *results.Run) bool { return r.Streams() == 1 }))
	if chosen != "" {
		if usual = slices.Index(names(runs), chosen); usual < 0 {
			return nil, fmt.Errorf("no run is named %q: did you mean %s?", chosen, suggest.Nearest(chosen, names(runs)))
		}
	}
	picked := slices.Repeat(runs[usual:usual+1], len(runs))
	for i, run := range runs {
		matched := slices.IndexFunc(runs, func(r *results.Run) bool { return r.Streams() == 1 && totalRank(r) == totalRank(run) })
		if chosen == "" && run.Streams() > 1 && matched >= 0 {
			picked[i] = runs[matched]
		}
	}
	return picked, nil
}

// totalRank is what the paper matches baselines by: the ranks of all of a projection's adapters.
func totalRank(run *results.Run) int {
	switch s := run.Settings; {
	case s == nil:
		return 0
	case s.SharedLoRA:
		return s.Rank
	default:
		return s.Rank * s.Streams
	}
}

// series is one method at several P, ascending, led by the first run of one stream if there is one.
// The method is that with the most values of P; in a tie, one with adapters of each stream's own.
func series(runs []*results.Run) []*results.Run {
	var best []*results.Run
	for _, candidate := range runs {
		var same []*results.Run
		for _, run := range runs {
			taken := slices.ContainsFunc(same, func(r *results.Run) bool { return r.Streams() == run.Streams() })
			if sameMethod(run, candidate) && !taken {
				same = append(same, run)
			}
		}
		if len(same) > len(best) || len(same) > 0 && len(same) == len(best) && best[0].Settings.SharedLoRA && !same[0].Settings.SharedLoRA {
			best = same
		}
	}
	if single := slices.IndexFunc(runs, func(r *results.Run) bool { return r.Streams() == 1 }); single >= 0 {
		best = append(best, runs[single])
	}
	slices.SortFunc(best, func(a, b *results.Run) int { return a.Streams() - b.Streams() })
	return best
}

// sameMethod leaves aside rank and bt_lambda, which the presets change with P.
func sameMethod(a, b *results.Run) bool {
	x, y := a.Settings, b.Settings
	return a.Streams() > 1 && b.Streams() > 1 && a.Config == b.Config &&
		x.SharedLoRA == y.SharedLoRA && x.Barlow() == y.Barlow() && slices.Equal(x.Targets, y.Targets)
}
