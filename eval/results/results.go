package results

import (
	"fmt"
	"strings"
	"time"

	"github.com/ndlora/ndl/eval/router"
	"github.com/ndlora/ndl/eval/stats"
	"github.com/ndlora/ndl/model"
)

// Setup is what decides the scores of all tasks. A folder holds the results of one setup.
type Setup struct {
	Model   string       `json:"model"`
	Config  model.Config `json:"config"`
	Adapter string       `json:"adapter,omitempty"` // its folder
	// Weights is a digest of the model and the adapter's values. It is what makes two setups
	// the same, so that their folders may move.
	Weights   string          `json:"weights"`
	Settings  *model.Settings `json:"settings,omitempty"` // the adapter's
	Precision string          `json:"precision"`
	Seed      int64           `json:"seed"`
	Limit     int             `json:"limit"` // 0 takes all rows
	MaxLength int             `json:"max_length"`
}

// Streams is P.
func (s Setup) Streams() int {
	if s.Settings == nil {
		return 1
	}
	return s.Settings.Streams
}

// Run is results.json.
type Run struct {
	Version int `json:"format_version"`
	Setup
	Trainable int             `json:"trainable"`
	Started   time.Time       `json:"started"`
	Tasks     map[string]Task `json:"tasks"` // the finished ones

	Dir  string `json:"-"`
	Name string `json:"-"` // what tables call it
}

// The categories of tasks. Summaries and fits are taken over the first.
const (
	Hallucination = "hallucination"
	Knowledge     = "knowledge"
	General       = "general"
)

// BitsPerByte is the one metric in which lower is better.
const BitsPerByte = "bits_per_byte"

// Spec says what a task asks. Scores can be paired only if their Specs are equal.
type Spec struct {
	Name     string `json:"name"`
	Category string `json:"category"`
	Metric   string `json:"metric"` // "acc", "em" or BitsPerByte
	N        int    `json:"n"`
	Shots    int    `json:"shots"`
	// Rows is a digest of what the model is asked and what counts as right: the rows, the
	// instruction and the shots that were drawn.
	Rows string `json:"rows"`
}

// Better is 1 if a higher score is better, and −1 otherwise.
func (s Spec) Better() float64 {
	if s.Metric == BitsPerByte {
		return -1
	}
	return 1
}

// Diff says how s differs from other, or is empty.
func (s Spec) Diff(other Spec) string {
	var d differences
	d.note("the metric", s.Metric, other.Metric)
	d.note("the number of rows", s.N, other.N)
	d.note("the number of shots", s.Shots, other.Shots)
	if len(d) == 0 && s.Rows != other.Rows {
		return "the rows, the prompt or the shots drawn from the seed differ"
	}
	return d.String()
}

// diff says how s differs from other, or is empty.
func (s Setup) diff(other Setup) string {
	var d differences
	if s.Weights != other.Weights {
		d = append(d, "the model or the adapter differs")
	}
	d.note("--precision", s.Precision, other.Precision)
	d.note("--seed", s.Seed, other.Seed)
	d.note("--limit", s.Limit, other.Limit)
	d.note("--max-length", s.MaxLength, other.MaxLength)
	return d.String()
}

type differences []string

func (d *differences) note(what string, a, b any) {
	if a != b {
		*d = append(*d, fmt.Sprintf("%s is %v, not %v", what, a, b))
	}
}

func (d differences) String() string { return strings.Join(d, "; ") }

// Task is a finished task's scores.
type Task struct {
	Spec
	Score     stats.Estimate `json:"score"`
	Diversity *float64       `json:"diversity,omitempty"` // D, with several streams
	Truncated int            `json:"truncated"`           // prompts that were cut to fit
	// Extra holds the mean of each of the samples' Extra values, and the AUROCs.
	Extra map[string]float64 `json:"extra,omitempty"`
}

// The keys of Task.Extra that say how well a signal tells wrong answers from right ones.
// Above 0.5, wrong answers have more disagreement, or less probability.
const (
	DisagreementAUROC = "auroc_disagreement"
	ProbabilityAUROC  = "auroc_probability"
)

// Sample is the record of one row.
type Sample struct {
	Index int     `json:"index"` // from 0
	Score float64 `json:"score"`
	// Weight is the sample's share in the task's score, such as a document's bytes; 0 means 1.
	Weight float64 `json:"weight,omitempty"`
	// Features are those of the row's own prompt, without instruction or shots.
	router.Features
	Prompt    string `json:"prompt,omitempty"` // that prompt, for people to read
	Reply     string `json:"reply,omitempty"`  // the generated text, or the likeliest choice
	Expected  string `json:"expected,omitempty"`
	Truncated bool   `json:"truncated,omitempty"`

	LogLikelihoods []float64 `json:"log_likelihoods,omitempty"` // of each choice
	Probability    *float64  `json:"probability,omitempty"`     // of the reply's tokens
	Disagreement   *float64  `json:"disagreement,omitempty"`    // of the streams, on those tokens
	// Extra are further scores. Each is averaged over the samples that have it.
	Extra map[string]float64 `json:"extra,omitempty"`
}

// Scores returns the samples' scores, and their weights or nil if they have none.
func Scores(samples []Sample) (scores, weights []float64) {
	scores, weights = make([]float64, len(samples)), make([]float64, len(samples))
	weighted := false
	for i, s := range samples {
		scores[i], weights[i] = s.Score, 1
		if s.Weight != 0 {
			weights[i], weighted = s.Weight, true
		}
	}
	if !weighted {
		return scores, nil
	}
	return scores, weights
}

func summarize(spec Spec, samples []Sample) Task {
	task := Task{Spec: spec, Score: stats.Mean(Scores(samples)), Extra: map[string]float64{}}
	counts := map[string]float64{}
	for _, s := range samples {
		if s.Truncated {
			task.Truncated++
		}
		for key, value := range s.Extra {
			task.Extra[key] += value
			counts[key]++
		}
	}
	for key, count := range counts {
		task.Extra[key] /= count
	}
	if area, ok := detectsWrong(samples, func(s Sample) *float64 { return s.Disagreement }); ok {
		task.Extra[DisagreementAUROC] = area
	}
	if area, ok := detectsWrong(samples, func(s Sample) *float64 { return s.Probability }); ok {
		task.Extra[ProbabilityAUROC] = 1 - area
	}
	return task
}

// detectsWrong is the signal's AUROC for answers that score under a half.
func detectsWrong(samples []Sample, signal func(Sample) *float64) (area float64, ok bool) {
	var signals []float64
	var wrong []bool
	for _, s := range samples {
		if value := signal(s); value != nil {
			signals, wrong = append(signals, *value), append(wrong, s.Score < 0.5)
		}
	}
	return stats.AUROC(signals, wrong)
}
