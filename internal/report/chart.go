package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// chart is a graph over time, laid out for the template to draw as SVG. Places are in percent
// of the drawing area, so that it can take any width while its labels keep their size.
type chart struct {
	Title, Note string
	Lines       []line
	X, Y        []tick
	// Slices carry the figures that show on hover.
	Slices []slice

	// least is a value that the scale must reach, to match that of another chart.
	least float64
}

// line is one series. Colour numbers a class of the style sheet.
type line struct {
	Name         string
	Colour       int
	Dashed       bool
	Stroke, Fill string

	values []float64
}

type tick struct {
	At    float64
	Label string
}

type slice struct {
	X, Width float64
	Text     string
}

// hoverSlices is how many places along a chart can be read off.
const hoverSlices = 48

// layOut scales the lines over so many seconds. Stacked lines are drawn as bands, one on another.
func (c chart) layOut(seconds float64, stacked bool) chart {
	n := len(c.Lines[0].values)
	tops, top := make([][]float64, len(c.Lines)), c.least
	for i, l := range c.Lines {
		tops[i] = slices.Clone(l.values)
		for k := 0; stacked && i > 0 && k < n; k++ {
			tops[i][k] += tops[i-1][k]
		}
		top = max(top, slices.Max(tops[i]))
	}
	c.Y, top = valueTicks(top)
	c.X = timeTicks(seconds)
	floor := make([]float64, n)
	for i := range c.Lines {
		edge := points(tops[i], top)
		if !stacked {
			c.Lines[i].Stroke = strings.Join(edge, " ")
			continue
		}
		under := points(floor, top)
		slices.Reverse(under)
		c.Lines[i].Fill, floor = strings.Join(append(edge, under...), " "), tops[i]
	}
	c.Slices = c.slices(seconds, n)
	return c
}

func points(values []float64, top float64) []string {
	all := make([]string, len(values))
	for i, v := range values {
		all[i] = fmt.Sprintf("%g,%g", across(float64(i)/float64(len(values)-1)), up(v/top))
	}
	return all
}

func across(share float64) float64 { return math.Round(1e4*share) / 100 }
func up(share float64) float64     { return across(1 - share) }

func (c chart) slices(seconds float64, samples int) (all []slice) {
	for i := range hoverSlices {
		middle := (float64(i) + 0.5) / hoverSlices
		text := span(middle * seconds)
		for _, l := range c.Lines {
			text += "\n" + l.Name + ": " + compact(l.values[int(middle*float64(samples))])
		}
		all = append(all, slice{across(float64(i) / hoverSlices), across(1.0 / hoverSlices), text})
	}
	return all
}

// valueTicks returns round steps from zero, and the last of them.
func valueTicks(most float64) (ticks []tick, top float64) {
	if most <= 0 {
		most = 4
	}
	unit := math.Pow10(int(math.Floor(math.Log10(most / 5))))
	factors := []float64{1, 2, 5, 10, 20}
	step := unit * factors[slices.IndexFunc(factors, func(f float64) bool { return 5*f*unit >= most })]
	steps := math.Ceil(most/step - 1e-9)
	for i := 0.0; i <= steps; i++ {
		ticks = append(ticks, tick{up(i / steps), compact(i * step)})
	}
	return ticks, steps * step
}

func timeTicks(seconds float64) (ticks []tick) {
	const minute, hour, day = 60, 3600, 86400
	step := 1.0
	for _, step = range []float64{1, 5, 15, minute, 2 * minute, 5 * minute, 10 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour,
		day, 2 * day, 7 * day, 14 * day, 30 * day, 60 * day, 180 * day} {
		if seconds/step <= 8 {
			break
		}
	}
	for t := 0.0; t <= seconds; t += step {
		ticks = append(ticks, tick{across(t / seconds), span(t)})
	}
	ticks[0].Label = "0"
	return ticks
}

// compact prints three significant digits.
func compact(v float64) string {
	switch {
	case v >= 1e4:
		return number(v/1000, 0) + "k"
	case v >= 100:
		return number(v, 0)
	}
	return fmt.Sprintf("%.3g", Round(v))
}
