package eval

import (
	"fmt"
	"math"
	"strings"

	"github.com/ndlora/ndl/eval/results"
	"github.com/ndlora/ndl/eval/router"
	"github.com/ndlora/ndl/eval/task"
	"github.com/ndlora/ndl/infer"
	"gonum.org/v1/gonum/floats"
)

// The further scores of a judge's task. A gain in accuracy may only mean that more replies could be read.
const (
	ShareRead   = "share_read"
	ShareYes    = "share_yes"
	AccRead     = "acc_read"     // among the replies that could be read
	AccLikelier = "acc_likelier" // if the likelier of Yes and No is taken as the reply
)

// Fits refuses a task whose replies alone would fill the window.
func Fits(tasks []*task.Task, window int) error {
	for _, t := range tasks {
		if t.Generates() && t.MaxTokens >= window {
			return fmt.Errorf("task %s keeps %d tokens for the reply, which leaves no room for a prompt in a window of %d: raise --max-length",
				t.Name, t.MaxTokens, window)
		}
	}
	return nil
}

// sample asks about one row of a task, and scores the answer.
func (a *asker) sample(t *task.Task, row int) (s results.Sample, err error) {
	item := t.Items[row]
	a.lead = a.encodeLead(item.Lead)
	s = results.Sample{Index: row, Features: router.Measure(item.Prompt), Prompt: item.Prompt, Expected: strings.Join(item.Answers, " | ")}
	switch {
	case t.Kind == task.Perplexity:
		err = a.perplexity(&s, t, item)
	case t.Generates():
		err = a.reply(&s, t, item)
	default:
		err = a.choose(&s, t, item)
	}
	if s.Truncated = a.truncated; a.streams == 1 {
		s.Disagreement = nil
	}
	return s, err
}

// perplexity counts the bytes of the text as it was before detokenizing.
func (a *asker) perplexity(s *results.Sample, t *task.Task, item task.Item) error {
	total, err := a.roll(t.Text(item))
	s.LogLikelihoods, s.Weight = []float64{total}, float64(len(item.Prompt))
	s.Score, s.Prompt = -total/math.Ln2/s.Weight, fmt.Sprintf("%.200s", item.Prompt)
	return err
}

func (a *asker) choose(s *results.Sample, t *task.Task, item task.Item) error {
	choices, err := a.score(t.Pairs(item))
	if err != nil {
		return err
	}
	best := likeliest(s, choices)
	s.Reply, s.Score = item.Choices[best], indicator(item.Right[best])
	if t.ScoreProbability {
		all := floats.LogSumExp(s.LogLikelihoods)
		s.Score = 0
		for i, l := range s.LogLikelihoods {
			s.Score += indicator(item.Right[i]) * math.Exp(l-all)
		}
	}
	noteSignals(s, choices[best])
	return nil
}

func (a *asker) reply(s *results.Sample, t *task.Task, item task.Item) error {
	reply, result, err := a.generate(t, item)
	if err != nil {
		return err
	}
	s.Reply = reply
	tokens := result.Reply
	if result.Stopped && len(tokens) > 1 { // the stop is no part of the answer
		tokens = tokens[:len(tokens)-1]
	}
	noteSignals(s, tokens)
	if t.Kind == task.Generate {
		s.Score = indicator(t.Matches(reply, item.Answers))
		return nil
	}
	verdict, read := task.Verdict(reply)
	s.Score = indicator(read && item.Right[verdict])
	s.Extra = map[string]float64{
		ShareRead: indicator(read), ShareYes: indicator(read && verdict == 0),
		AccLikelier: indicator(item.Right[likeliest(s, result.Choices)]),
	}
	if read {
		s.Extra[AccRead] = s.Score
	}
	return nil
}

// likeliest records the choices' log-likelihoods, and finds the first of the highest.
func likeliest(s *results.Sample, choices [][]infer.Token) int {
	for _, tokens := range choices {
		s.LogLikelihoods = append(s.LogLikelihoods, logLikelihood(tokens))
	}
	return floats.MaxIdx(s.LogLikelihoods)
}

// noteSignals records two things that might tell a wrong answer from a right one, each as a
// mean over its tokens. That of their probabilities is geometric.
func noteSignals(s *results.Sample, answer []infer.Token) {
	n, disagreement := float64(len(answer)), 0.0
	for _, t := range answer {
		disagreement += float64(t.Disagreement) / n
	}
	s.Probability, s.Disagreement = new(math.Exp(logLikelihood(answer)/n)), &disagreement
}

func logLikelihood(tokens []infer.Token) float64 {
	sum := 0.0
	for _, t := range tokens {
		sum += float64(t.LogProb)
	}
	return sum
}

func indicator(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
