package router_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/ndlora/ndl/eval/router"
)

func Example() {
	streams := router.PaperStreams()
	for _, prompt := range []string{"Who wrote Opticks?", "Summarize this report on the refraction of light."} {
		fmt.Println(streams[router.Paper().Pick(router.Measure(prompt), streams)])
	}
	// Output:
	// 1
	// 4
}

func TestMeasure(t *testing.T) {
	for prompt, want := range map[string]router.Features{
		"":                                    {},
		"Why?":                                {Words: 1, Questions: 1},
		"Why? How?!":                          {Words: 2, Questions: 2},
		`He asked "why?" It costs 3.5 units.`: {Words: 7, Questions: 1},
		"Answer these:\r\n\r\nQ: who ?\r\nA:": {Words: 6, Questions: 0.5},
		"See x.org/a?b=1 now ... ?":           {Words: 5},
	} {
		if got := router.Measure(prompt); got != want {
			t.Errorf("Measure(%q) = %+v, want %+v", prompt, got, want)
		}
	}
}

func TestPaperEquation(t *testing.T) {
	// 0.196 ln 100 − 2.283 / 2 + 3.321
	if got := router.Paper().Predict(router.Features{Words: 100, Questions: 0.5}); math.Abs(got-3.0821134) > 1e-6 {
		t.Errorf("the prediction is %v", got)
	}
	if got := (router.Router{Intercept: 3}).Pick(router.Features{}, []int{8, 4, 2, 2}); got != 2 {
		t.Errorf("halfway between 4 and 2, index %d is picked", got)
	}
}

// planted is a task of like prompts that only the best-th number of streams gets right.
func planted(n int, f router.Features, best int) router.Task {
	task := router.Task{Name: "planted", Scores: make([][]float64, 4)}
	for range n {
		task.Features = append(task.Features, f)
		for i := range task.Scores {
			task.Scores[i] = append(task.Scores[i], 0)
		}
		task.Scores[best][len(task.Features)-1] = 1
	}
	return task
}

func TestRefitRecoversAPlantedRouter(t *testing.T) {
	// P = 2 log₂ W − 6 Q + 2
	result, err := router.Refit([]router.Task{
		planted(30, router.Features{Words: 1}, 1),
		planted(30, router.Features{Words: 2}, 2),
		planted(30, router.Features{Words: 8}, 3),
		planted(30, router.Features{Words: 2, Questions: 0.5}, 0),
	}, router.PaperStreams(), 1)
	if err != nil {
		t.Fatal(err)
	}
	r := result.Router
	if math.Abs(r.LogWords-2/math.Ln2)+math.Abs(r.Questions+6)+math.Abs(r.Intercept-2) > 1e-9 {
		t.Errorf("the router is %+v", r)
	}
	if want := (router.Outcome{Task: "mean", N: 80, Oracle: 1, Fixed: 0.25, Paper: 0.25, Refit: 1}); result.Mean != want {
		t.Errorf("the mean is %+v, want %+v", result.Mean, want)
	}
}

func TestRefitWithoutQuestions(t *testing.T) {
	tasks := []router.Task{planted(11, router.Features{Words: 5}, 0), planted(11, router.Features{Words: 500}, 3)}
	result, err := router.Refit(tasks, router.PaperStreams(), 1)
	if err != nil || result.Mean.Refit != 1 || math.Abs(result.Router.Questions) > 1e-9 {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestRefitRefusesTooLittle(t *testing.T) {
	large, small := planted(11, router.Features{}, 0), planted(10, router.Features{}, 0)
	for cause, c := range map[string]struct {
		tasks   []router.Task
		streams []int
	}{
		"at least 2 tasks": {[]router.Task{large}, router.PaperStreams()},
		"has 10 samples":   {[]router.Task{large, small}, router.PaperStreams()},
		"has P = [1 2]":    {[]router.Task{large, large}, []int{1, 2}},
	} {
		if _, err := router.Refit(c.tasks, c.streams, 1); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
