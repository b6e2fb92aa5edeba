package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ndlora/ndl/eval/compare"
	"github.com/ndlora/ndl/eval/cost"
	"github.com/ndlora/ndl/eval/router"
	"github.com/ndlora/ndl/eval/theory"
)

// Theory gives the tables of the fits.
func Theory(fit *compare.Theory) []Table {
	fits := Table{Name: "theorems", Title: "Theorems 1 and 2", Header: []string{"Theorem", "Quantity", "Value"}}
	row := func(theorem, name string, value float64) { fits.add(text(theorem), text(name), number("%.4g", value)) }
	row("1", "C*", fit.Bound.C)
	row("1", "SNR", fit.Bound.SNR)
	row("1", "R²", fit.Bound.R2)
	row("1", "points", float64(fit.Bound.N))
	fits.note("Theorem 1 has 2 parameters. An R² below 0 means that the mean error rate predicts better than it does.")
	if g := fit.Growth; g != nil {
		row("2", "ρ₀", g.Rho0)
		row("2", "β", g.Beta)
		if g.Best > 0 {
			row("2", "γ", g.Gamma)
			row("2", "P*", g.Best)
			row("2", "R²", g.R2)
		}
		row("2", "points", float64(g.N))
		fits.note("Theorem 2 has 3 parameters, so 3 points cannot test it. It is fitted to %s.", strings.Join(fit.Series, ", "))
		if g.Best == 0 {
			fits.note("The correlation does not grow with P, so the bound has no lowest point.")
		} else if !slices.ContainsFunc(fit.Points, func(p theory.Point) bool { return float64(p.Streams) >= g.Best }) {
			fits.note("P* lies beyond every P that was measured.")
		}
	}
	for _, reason := range fit.Refused {
		fits.note("Not fitted: %s.", reason)
	}

	points := Table{Name: "points", Title: "Error rates and the bound (Figure 1)", Header: []string{"Run", "P", "D", "Error rate", "Bound"}}
	for _, p := range fit.Points {
		d := Cell{}
		if p.Streams > 1 {
			d = number("%.4f", p.D)
		}
		points.add(text(p.Name), count(p.Streams), d, number("%.4f", p.Error), number("%.4f", fit.Bound.At(float64(p.Streams), p.D)))
	}
	points.note("Means over %s.", strings.Join(fit.Tasks, ", "))
	if len(fit.Trends) == 0 {
		return []Table{fits, points}
	}

	trends := Table{Name: "trends", Title: "Score against D (Figure 3)", Header: []string{"Task", "Slope", "Intercept", "R²", "p", "Points"}}
	for _, t := range fit.Trends {
		trends.add(text(t.Task), number("%+.4f", t.Slope), number("%.4f", t.Intercept), number("%.3f", t.R2), pValue(t.P), count(t.N))
	}
	trends.note("A point is a run with several streams. The paper predicts a negative slope.")
	return []Table{fits, points, trends}
}

// Choice gives the table of the paper's router on one prompt.
func Choice(f router.Features, prediction float64, streams int) Table {
	t := Table{Name: "choice", Title: "P = " + equation(router.Paper()), Header: []string{"W", "Q", "Prediction", "P"}}
	t.add(count(f.Words), number("%.3g", f.Questions), number("%.3f", prediction), count(streams))
	return t
}

// Routing gives the table of a refit of the router.
func Routing(r *compare.Routing) Table {
	t := Table{
		Name: "router", Title: "Choosing P from the prompt (equation 14)",
		Header: []string{"Task", "n", "Best P", "Oracle", "Always 4", "Paper's router", "Refit"},
	}
	for _, o := range append(slices.Clone(r.Tasks), r.Mean) {
		best := Cell{}
		if o.Best > 0 {
			best = count(o.Best)
		}
		t.add(text(o.Task), count(o.N), best, number("%.3f", o.Oracle), number("%.3f", o.Fixed), number("%.3f", o.Paper), number("%.3f", o.Refit))
	}
	if m := r.Mean; m.Oracle > 0 {
		share := func(score float64) Cell { return number("%.1f%%", 100*score/m.Oracle) }
		t.add(text("of the oracle"), Cell{}, Cell{}, share(m.Oracle), share(m.Fixed), share(m.Paper), share(m.Refit))
	}
	t.note("The refit is P = %s, and the paper's router P = %s.", equation(r.Router), equation(router.Paper()))
	t.note("The refit learns from %d rows a task; the scores are on the others, which also helped to label them. The oracle takes each task's best of %s.",
		router.TrainingSamples, strings.Join(r.Runs, ", "))
	return t
}

func equation(r router.Router) string {
	return strings.ReplaceAll(fmt.Sprintf("%.3f ln W + %.3f Q + %.3f", r.LogWords, r.Questions, r.Intercept), "+ -", "− ")
}

// Cost gives the paper's Table 5 with the true cost beside it, and where that cost goes.
func Cost(variants []cost.Variant) []Table {
	paper := Table{
		Name: "cost", Title: "Cost of training (Table 5)",
		Header: []string{"Variant", "P", "Forward", "Backward", "BT", "Other", "Total", "Paper's ratio", "True ratio"},
	}
	parts := Table{
		Name: "flop", Title: "True cost, in GFLOP a token",
		Header: []string{"Variant", "Trainable", "Layers", "Attention", "Head", "Adapter", "BT", "Total", "Inference ratio", "With pretraining"},
	}
	giga := func(flop float64) Cell { return number("%.3f", flop/1e9) }
	for _, v := range variants {
		u, f := v.Paper, v.FLOP
		paper.add(text(v.Preset), count(v.Streams), number("%.1f", u.Forward), number("%.3f", u.Backward), number("%.1f", u.Barlow),
			number("%.2f", u.Other), number("%.3f", u.Total()), number("%.3f×", v.PaperRelative), number("%.3f×", v.Relative))
		parts.add(text(v.Preset), large(v.Trainable), giga(f.Layers), giga(f.Attention), giga(f.Head), giga(f.Adapter), giga(f.Barlow),
			giga(f.Total), number("%.2f×", v.Inference), number("%.5f×", v.Lifetime))
	}
	paper.note("Forward to Total are the paper's units, summed here; its own totals and ratios differ a little from its parts. " +
		"It counts the backward pass as nearly free, but that pass crosses every frozen layer of every stream.")
	parts.note("Ratios are of arithmetic, not of time. The last column adds 20M tokens of this training to 1T of pretraining.")
	return []Table{paper, parts}
}
