package compare

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/router"
	"github.com/ndlora/ndl/eval/stats"
	"github.com/ndlora/ndl/eval/theory"
)

// Theory is the paper's theory, fitted to runs.
type Theory struct {
	Tasks  []string       `json:"tasks"`
	Points []theory.Point `json:"points"` // a run each, averaged over the tasks
	Bound  theory.Bound   `json:"theorem1"`
	// Growth is fitted to the runs named in Series.
	Growth *theory.Growth `json:"theorem2,omitempty"`
	Series []string       `json:"series,omitempty"`
	Trends []Trend        `json:"trends"`
	// Refused says why a fit beyond Theorem 1's is missing.
	Refused []string `json:"refused,omitempty"`
}

// Trend is the paper's Figure 3: one task's score against its D, over the runs with several streams.
type Trend struct {
	Task string `json:"task"`
	stats.Line
	D      []float64 `json:"diversities"`
	Scores []float64 `json:"scores"`
}

// Fit fits the theory on the named tasks or, with none, on the hallucination tasks that all runs have.
func Fit(runs []*results.Run, tasks []string) (*Theory, error) {
	tasks, err := fittedTasks(runs, tasks)
	if err != nil {
		return nil, err
	}
	t := &Theory{Tasks: tasks, Points: points(runs, tasks)}
	if t.Bound, err = theory.FitBound(t.Points); err != nil {
		return nil, fmt.Errorf("theorem 1: %w", err)
	}
	method := slices.DeleteFunc(series(runs), func(r *results.Run) bool { return r.Streams() == 1 })
	if growth, err := theory.FitGrowth(points(method, tasks), t.Bound.C); err != nil {
		t.Refused = append(t.Refused, "theorem 2: "+err.Error())
	} else {
		t.Growth, t.Series = &growth, names(method)
	}
	for _, task := range tasks {
		trend := Trend{Task: task}
		for _, run := range runs {
			if score, d := means(run, []string{task}); run.Streams() > 1 {
				trend.D, trend.Scores = append(trend.D, d), append(trend.Scores, score)
			}
		}
		if trend.Line, err = stats.Regress(trend.D, trend.Scores); err != nil {
			t.Refused = append(t.Refused, fmt.Sprintf("%s against D: %v", task, err))
		} else {
			t.Trends = append(t.Trends, trend)
		}
	}
	return t, nil
}

func fittedTasks(runs []*results.Run, chosen []string) ([]string, error) {
	specs, err := tasksOf(runs)
	if err != nil {
		return nil, err
	}
	if len(chosen) == 0 {
		if chosen = hallucinationTasks(runs, specs); len(chosen) == 0 {
			return nil, errors.New("no hallucination task is finished in every run: evaluate one, or name others with `ndl fit --tasks`")
		}
	}
	var usable []string
	for _, spec := range shared(runs, specs) {
		usable = append(usable, spec.Name)
	}
	for _, task := range chosen {
		if !slices.Contains(usable, task) {
			return nil, fmt.Errorf("%q is not a task with an error rate in every run: use some of [%s]", task, strings.Join(usable, ", "))
		}
	}
	return slices.DeleteFunc(usable, func(task string) bool { return !slices.Contains(chosen, task) }), nil
}

func points(runs []*results.Run, tasks []string) []theory.Point {
	all := make([]theory.Point, len(runs))
	for i, run := range runs {
		score, d := means(run, tasks)
		all[i] = theory.Point{Name: run.Name, Streams: run.Streams(), D: d, Error: 1 - score}
	}
	return all
}

// RouteSeed is the usual seed of Route.
const RouteSeed = 42

// Routing is a refit of the router, and the runs that it chooses among.
type Routing struct {
	Runs []string `json:"runs"`
	router.Result
}

// Route refits the router to one method at several P, on the tasks with right and wrong answers that those runs share.
func Route(runs []*results.Run, seed uint64) (*Routing, error) {
	runs = series(runs)
	specs, err := tasksOf(runs)
	if err != nil {
		return nil, err
	}
	var tasks []router.Task
	for _, spec := range shared(runs, specs) {
		task, err := routedTask(runs, spec)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	streams := make([]int, len(runs))
	for i, run := range runs {
		streams[i] = run.Streams()
	}
	result, err := router.Refit(tasks, streams, seed)
	if err != nil {
		return nil, err
	}
	return &Routing{names(runs), result}, nil
}

func routedTask(runs []*results.Run, spec results.Spec) (router.Task, error) {
	task := router.Task{Name: spec.Name, Features: make([]router.Features, spec.N)}
	for _, run := range runs {
		samples, err := run.Samples(spec.Name)
		if err != nil {
			return task, err
		}
		scores, _ := results.Scores(samples)
		task.Scores = append(task.Scores, scores)
		for i, s := range samples {
			task.Features[i] = s.Features
		}
	}
	return task, nil
}
