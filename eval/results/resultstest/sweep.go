package resultstest

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"

	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/router"
	"github.com/ndlora/ndl/eval/theory"
	"github.com/ndlora/ndl/model"
)

// The truth: error rates follow Theorem 1, and the D of nd-lora follows Theorem 2.
var (
	Bound  = theory.Bound{C: 0.9, SNR: 1.2}
	Growth = theory.Growth{Rho0: 0.2, Beta: 0.04, Gamma: 1.3}
)

// Hostile are the first replies to each task: text that a page, Markdown or a spreadsheet might act on.
var Hostile = []string{
	`<script>document.title = "run"</script><img src=x onerror="document.title = 'run'">`,
	`=HYPERLINK("x", "y")`,
	"a | b\n# c ![d](e) **f** `g` \x1b[2J",
}

// Sweep writes standard, parscale and nd-lora at three sizes each under dir, with n rows a task.
func Sweep(dir string, n int) error {
	for _, preset := range []string{"standard", "parscale", "nd-lora"} {
		for _, p := range []int{2, 4, 8} {
			size := model.Choice{Key: "streams", Value: fmt.Sprint(p)}
			if preset == "standard" {
				size = model.Choice{Key: "rank", Value: fmt.Sprint(16 * p)}
			}
			s, err := model.Resolve(cost.PaperModel(), []model.Choice{{Key: "preset", Value: preset}, size})
			if err != nil {
				return err
			}
			if err := write(filepath.Join(dir, preset+"-"+size.Value, "eval"), s, n); err != nil {
				return err
			}
		}
	}
	return nil
}

func write(dir string, s model.Settings, n int) error {
	w, err := results.Create(dir, results.Setup{Model: "made-up", Config: cost.PaperModel(), Settings: &s, Precision: "bf16"})
	if err != nil {
		return err
	}
	defer w.Close()
	d := Growth.At(float64(s.Streams)) / Bound.C
	if s.SharedLoRA {
		d = 0.99
	}
	for _, spec := range []results.Spec{
		{Name: "text", Category: results.General, Metric: results.BitsPerByte, N: 12},
		{Name: "facts", Category: results.Knowledge, Metric: "em", N: n, Shots: 8},
		{Name: "traps", Category: results.Hallucination, Metric: "acc", N: n},
	} {
		log, err := w.Begin(spec)
		if err != nil {
			return err
		}
		for row := range spec.N {
			err = errors.Join(err, log.Append(sample(spec, row, s.Streams, d)))
		}
		_, unfinished := log.Finish(d)
		if err := errors.Join(err, unfinished, log.Close()); err != nil {
			return err
		}
	}
	return nil
}

// sample is right if its row is easy enough. Short questions of fact suit one stream best.
func sample(spec results.Spec, row, streams int, d float64) results.Sample {
	rng := rand.New(rand.NewPCG(uint64(row), uint64(streams)))
	s := results.Sample{Index: row, Prompt: fmt.Sprint("Row ", row), Expected: "Yes", Reply: "No"}
	accuracy := 1 - Bound.At(float64(streams), d)
	s.Features = router.Features{Words: 200 + row%50}
	switch spec.Name {
	case "text":
		return results.Sample{Index: row, Weight: float64(100 + row), Score: 0.8 + 0.01*float64(streams) + 0.02*rng.Float64()}
	case "facts":
		accuracy, s.Features = 0.5/math.Sqrt(float64(streams)), router.Features{Words: 5 + row%7, Questions: 1}
	}
	if float64(row) < accuracy*float64(spec.N) {
		s.Score, s.Reply = 1, "Yes"
	}
	if row < len(Hostile) { // the runs differ here, so that reports show these rows
		s.Reply, s.Score = Hostile[row], float64(min(streams-1, 1)^row%2)
	}
	s.Probability, s.Extra = new(rng.Float64()), map[string]float64{"read": 1}
	return s
}
