package main

import (
	"path/filepath"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

// plotsDir is the directory for plots. If it is empty, no plots are drawn.
var plotsDir string

// A series is one line of a plot.
type series struct {
	name   string
	points plotter.XYs
}

func (s *series) add(x, y float64) { s.points = append(s.points, plotter.XY{X: x, Y: y}) }

func (t timings) percentiles(name string) series {
	s := series{name: name}
	for _, p := range []float64{1, 10, 25, 50, 75, 90, 95, 99} {
		s.add(p, t.quantile(p/100))
	}
	return s
}

func draw(name, x, y string, lines ...series) error {
	if plotsDir == "" {
		return nil
	}
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text, p.X.Min, p.Y.Min, p.Legend.Top, p.Legend.Left = x, y, 0, 0, true, true
	var named []any
	for _, line := range lines {
		named = append(named, line.name, line.points)
	}
	if err := plotutil.AddLinePoints(p, named...); err != nil {
		return err
	}
	p.Y.Max *= 1.3 // Leave room for the legend.
	return p.Save(14*vg.Centimeter, 7*vg.Centimeter, filepath.Join(plotsDir, name+".png"))
}
