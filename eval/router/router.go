package router

import (
	"math"
	"strings"
	"unicode"
)

// Features are all that the router knows of a prompt.
type Features struct {
	Words     int     `json:"words"`     // W
	Questions float64 `json:"questions"` // Q: questions / max(1, other sentences)
}

// Measure takes words to be separated by white space. A sentence ends with a word
// that ends in . ! or ?, perhaps inside quotes or brackets, or with its line.
func Measure(prompt string) Features {
	var words, questions, others int
	for line := range strings.Lines(prompt) {
		open := false // a sentence has begun
		for word := range strings.FieldsSeq(line) {
			words++
			body := strings.TrimRightFunc(word, unicode.IsPunct)
			open = open || body != ""
			switch marks := word[len(body):]; {
			case open && strings.ContainsAny(marks, "?？"):
				questions, open = questions+1, false
			case open && strings.ContainsAny(marks, ".!。！"):
				others, open = others+1, false
			}
		}
		if open {
			others++
		}
	}
	return Features{Words: words, Questions: float64(questions) / float64(max(1, others))}
}

func (f Features) logWords() float64 { return math.Log(float64(max(1, f.Words))) }

// Router is the coefficients of equation 14.
type Router struct {
	LogWords  float64 `json:"log_words"`
	Questions float64 `json:"questions"`
	Intercept float64 `json:"intercept"`
}

// Paper returns the paper's router.
func Paper() Router { return Router{LogWords: 0.196, Questions: -2.283, Intercept: 3.321} }

// PaperStreams returns the numbers of streams that the paper chooses among.
func PaperStreams() []int { return []int{1, 2, 4, 8} }

// Predict is the number of streams before it is snapped to one that is on offer.
func (r Router) Predict(f Features) float64 {
	return r.LogWords*f.logWords() + r.Questions*f.Questions + r.Intercept
}

// Pick returns the index in streams, which is not empty, of the number nearest to the
// prediction. A tie goes to the smaller number, and then to the first.
func (r Router) Pick(f Features, streams []int) int {
	prediction, best := r.Predict(f), 0
	distance := func(i int) float64 { return math.Abs(float64(streams[i]) - prediction) }
	for i := range streams {
		if distance(i) < distance(best) || distance(i) == distance(best) && streams[i] < streams[best] {
			best = i
		}
	}
	return best
}
