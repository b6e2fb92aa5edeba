package report

import (
	"bytes"
	"fmt"
	"image/color"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/ndlora/ndl/eval/compare"
)

// Figure is a plot as SVG.
type Figure struct {
	Caption string
	SVG     []byte
}

// These two stay apart for readers who confuse red and green.
var (
	measured = color.RGBA{0x00, 0x72, 0xb2, 0xff}
	fitted   = color.RGBA{0xd5, 0x5e, 0x00, 0xff}
)

func newPlot(xLabel, yLabel string) *plot.Plot {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = xLabel, yLabel
	for _, style := range []*draw.TextStyle{&p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label} {
		style.Font.Variant, style.Font.Size = "Sans", 10
	}
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{0xe8}, color.Gray{0xe8}
	p.Add(grid)
	return p
}

// figure draws a plot with a margin, so that no mark sits on an axis.
func figure(p *plot.Plot, caption string) Figure {
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		margin := max(0.06*(axis.Max-axis.Min), 1e-3)
		axis.Min, axis.Max = axis.Min-margin, axis.Max+margin
	}
	canvas := vgsvg.New(360, 250)
	p.Draw(draw.Crop(draw.New(canvas), 6, -10, 6, -8))
	var svg bytes.Buffer
	canvas.WriteTo(&svg) // a Buffer does not fail
	// The layout is for Liberation Sans, which few readers have; Arial is just as wide.
	return Figure{caption, bytes.ReplaceAll(svg.Bytes(), []byte("Liberation Sans;"), []byte("Liberation Sans,Arial,sans-serif;"))}
}

func dots(points plotter.XYs) *plotter.Scatter {
	return &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: measured, Radius: 3, Shape: draw.CircleGlyph{}}}
}

func stroke(c color.Color, points ...plotter.XY) *plotter.Line {
	return &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: c, Width: 1.5}}
}

// gainFigures show each run's gain on each task, with its interval, all on one scale.
func gainFigures(c *compare.Comparison) []Figure {
	var plots []*plot.Plot
	var captions []string
	var left, right float64
	for _, run := range c.Runs {
		if len(run.Changes) == 0 {
			continue
		}
		p := newPlot("gain over the baseline", "")
		p.Add(stroke(color.Gray{0x90}, plotter.XY{Y: -0.5}, plotter.XY{Y: float64(len(c.Tasks)) - 0.5}))
		var ticks plot.ConstantTicks
		for i, spec := range c.Tasks {
			at := func(change float64) plotter.XY {
				return plotter.XY{X: spec.Better() * change, Y: float64(len(c.Tasks) - 1 - i)}
			}
			ticks = append(ticks, plot.Tick{Value: at(0).Y, Label: spec.Name})
			change := run.Changes[spec.Name]
			if change == nil {
				continue
			}
			p.Add(dots(plotter.XYs{at(change.Value)}))
			if change.Interval != nil {
				p.Add(stroke(measured, at(change.Interval.Low), at(change.Interval.High)))
			}
		}
		p.Y.Tick.Marker = ticks
		left, right = min(left, p.X.Min), max(right, p.X.Max)
		plots = append(plots, p)
		captions = append(captions, fmt.Sprintf("%s against %s, with 95%% intervals. Right is better.", run.Name, run.Baseline))
	}
	figures := make([]Figure, len(plots))
	for i, p := range plots {
		p.X.Min, p.X.Max = left, right
		figures[i] = figure(p, captions[i])
	}
	return figures
}

// boundFigure is the paper's Figure 1.
func boundFigure(fit *compare.Theory) Figure {
	p := newPlot("streams, P", "error rate")
	var rates, bounds plotter.XYs
	var ticks plot.ConstantTicks
	for _, point := range fit.Points {
		x := float64(point.Streams)
		rates, bounds = append(rates, plotter.XY{X: x, Y: point.Error}), append(bounds, plotter.XY{X: x, Y: fit.Bound.At(x, point.D)})
		if tick := (plot.Tick{Value: x, Label: fmt.Sprint(point.Streams)}); !slices.Contains(ticks, tick) {
			ticks = append(ticks, tick)
		}
	}
	p.X.Tick.Marker = ticks
	rings := &plotter.Scatter{XYs: bounds, GlyphStyle: draw.GlyphStyle{Color: fitted, Radius: 5, Shape: draw.RingGlyph{}}}
	p.Add(rings, dots(rates))
	caption := fmt.Sprintf("Dots are measured, and rings are Theorem 1 at each run's D (R² = %.3f, %d points).", fit.Bound.R2, fit.Bound.N)
	if g := fit.Growth; g != nil {
		var curve plotter.XYs
		for _, x := range floats.Span(make([]float64, 100), 1, p.X.Max) {
			curve = append(curve, plotter.XY{X: x, Y: g.BoundAt(fit.Bound, x)})
		}
		p.Add(stroke(fitted, curve...))
		caption += " The curve is Theorem 2."
	}
	return figure(p, caption)
}

// trendFigures are the paper's Figure 3, for each task.
func trendFigures(fit *compare.Theory) []Figure {
	var figures []Figure
	for _, trend := range fit.Trends {
		p := newPlot("diversity index, D", "score")
		points := make(plotter.XYs, trend.N)
		for i := range points {
			points[i] = plotter.XY{X: trend.D[i], Y: trend.Scores[i]}
		}
		at := func(d float64) plotter.XY { return plotter.XY{X: d, Y: trend.Intercept + trend.Slope*d} }
		p.Add(stroke(fitted, at(slices.Min(trend.D)), at(slices.Max(trend.D))), dots(points))
		figures = append(figures, figure(p, fmt.Sprintf("%s: slope %+.3f, R² = %.3f, p = %.2g.", trend.Task, trend.Slope, trend.R2, trend.P)))
	}
	return figures
}
