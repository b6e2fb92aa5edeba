package router

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// TrainingSamples is how many samples of each task a refit learns from.
const TrainingSamples = 10

// usualStreams is the paper's advice for those without a router.
const usualStreams = 4

// Task is one benchmark, scored at several numbers of streams.
type Task struct {
	Name     string
	Features []Features  // of each sample
	Scores   [][]float64 // [number of streams][sample]; higher is better
}

// Outcome is the mean score that each way of choosing gets on samples that the refit has not seen.
type Outcome struct {
	Task   string  `json:"task"`
	N      int     `json:"n"`
	Best   int     `json:"best_streams,omitempty"` // the task's best number of streams
	Oracle float64 `json:"oracle"`                 // always taking Best
	Fixed  float64 `json:"fixed"`                  // always taking 4
	Paper  float64 `json:"paper"`
	Refit  float64 `json:"refit"`
}

// Result is a refitted router, and how well it does.
type Result struct {
	Router  Router    `json:"router"`
	Streams []int     `json:"streams"`
	Tasks   []Outcome `json:"tasks"`
	Mean    Outcome   `json:"mean"` // over tasks
}

// Refit draws TrainingSamples samples from each task, labels them with the number of streams that
// is best for the task, and fits the router to them by least squares. streams is ascending.
func Refit(tasks []Task, streams []int, seed uint64) (Result, error) {
	if len(streams) < 2 || !slices.Contains(streams, usualStreams) {
		return Result{}, fmt.Errorf("a refit needs results at P = %d and at least one other P, and has P = %v", usualStreams, streams)
	}
	if len(tasks) < 2 {
		return Result{}, fmt.Errorf("a refit needs at least 2 tasks to tell apart, and has %d", len(tasks))
	}
	rng := rand.New(rand.NewPCG(seed, 0))
	var inputs, labels []float64
	heldOut := make([][]int, len(tasks))
	for i, task := range tasks {
		if len(task.Features) <= TrainingSamples {
			return Result{}, fmt.Errorf("%s has %d samples, but a refit learns from %d and needs more to be scored on: evaluate with a larger --limit",
				task.Name, len(task.Features), TrainingSamples)
		}
		order := rng.Perm(len(task.Features))
		heldOut[i] = order[TrainingSamples:]
		label := float64(streams[task.best(order)])
		for _, sample := range order[:TrainingSamples] {
			f := task.Features[sample]
			inputs, labels = append(inputs, f.logWords(), f.Questions, 1), append(labels, label)
		}
	}
	result := Result{Router: leastSquares(inputs, labels), Streams: streams, Mean: Outcome{Task: "mean"}}
	for i, task := range tasks {
		best := task.best(heldOut[i])
		o := Outcome{
			Task: task.Name, N: len(heldOut[i]), Best: streams[best],
			Oracle: task.score(heldOut[i], always(best)),
			Fixed:  task.score(heldOut[i], always(slices.Index(streams, usualStreams))),
			Paper:  task.score(heldOut[i], func(f Features) int { return Paper().Pick(f, streams) }),
			Refit:  task.score(heldOut[i], func(f Features) int { return result.Router.Pick(f, streams) }),
		}
		result.Tasks = append(result.Tasks, o)
		mean, share := &result.Mean, 1/float64(len(tasks))
		mean.N += o.N
		mean.Oracle += share * o.Oracle
		mean.Fixed += share * o.Fixed
		mean.Paper += share * o.Paper
		mean.Refit += share * o.Refit
	}
	return result, nil
}

// leastSquares goes by singular values, since a feature may be constant: many tasks ask no question.
func leastSquares(inputs, labels []float64) Router {
	const negligible = 1e-10
	var svd mat.SVD
	svd.Factorize(mat.NewDense(len(labels), 3, inputs), mat.SVDThin)
	var x mat.VecDense
	svd.SolveVecTo(&x, mat.NewVecDense(len(labels), labels), svd.Rank(negligible))
	return Router{LogWords: x.AtVec(0), Questions: x.AtVec(1), Intercept: x.AtVec(2)}
}

func always(choice int) func(Features) int { return func(Features) int { return choice } }

func (t Task) score(samples []int, pick func(Features) int) float64 {
	sum := 0.0
	for _, i := range samples {
		sum += t.Scores[pick(t.Features[i])][i]
	}
	return sum / float64(len(samples))
}

// best is the index of the number of streams that scores highest, the smallest in a tie.
func (t Task) best(samples []int) int {
	means := make([]float64, len(t.Scores))
	for i := range means {
		means[i] = t.score(samples, always(i))
	}
	return floats.MaxIdx(means)
}
