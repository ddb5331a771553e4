package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
)

// A sandbox's journal has the latest images of its runs, for people who watch.
const (
	maxCharts, maxChartBytes = 12, 1 << 20
	// chartSuffix has the version of the format, which is a sandbox.Chart as JSON.
	chartSuffix = ".chart1"
)

var chartTypes = []string{"image/png", "image/jpeg", "image/svg+xml"}

// chartFiles lists the charts in a journal, oldest first.
func chartFiles(journal sandbox.Journal) ([]sandbox.FileInfo, error) {
	files, err := journal.List()
	return slices.DeleteFunc(files, func(f sandbox.FileInfo) bool {
		return !strings.HasSuffix(f.Name, chartSuffix)
	}), err
}

// keepCharts stores the images among a run's outputs, unless the namespace keeps no record of what code was run.
func keepCharts(s *Awake, outputs []sandbox.RichOutput) {
	var images []sandbox.RichOutput
	for _, output := range outputs {
		if slices.Contains(chartTypes, output.MimeType) && len(output.Data) <= maxChartBytes {
			images = append(images, output)
		}
	}
	if len(images) == 0 || !s.keepsCodeText() {
		return
	}
	journal := s.tree.Journal()
	now := time.Now().UTC()
	for i, image := range images[max(len(images)-maxCharts, 0):] {
		chart := sandbox.Chart{
			ID:        fmt.Sprint(now.UnixMicro() + int64(i)),
			CreatedAt: now,
			MimeType:  image.MimeType,
			Data:      image.Data,
			Text:      fmt.Sprintf("%.200s", image.Text),
		}
		text, _ := json.Marshal(chart)
		s.warnUnsaved("charts", journal.Write(chart.ID+chartSuffix, text, false))
	}
	files, err := chartFiles(journal)
	for _, f := range files[:max(len(files)-maxCharts, 0)] {
		err = errors.Join(err, journal.Remove(f.Name))
	}
	s.warnUnsaved("charts", err)
}

// Charts returns the sandbox's images whose IDs sort after a given ID, oldest first.
func (o *Owned) Charts(ctx context.Context, after string) (charts []sandbox.Chart, _ error) {
	err := o.ReadFiles(ctx, func(tree *storage.Workspace) error {
		files, err := chartFiles(tree.Journal())
		for _, file := range files {
			if err == nil && strings.TrimSuffix(file.Name, chartSuffix) > after {
				charts, err = appendChart(charts, tree.Journal(), file.Name)
			}
		}
		return err
	})
	return charts, err
}

func appendChart(charts []sandbox.Chart, journal sandbox.Journal, name string) ([]sandbox.Chart, error) {
	f, err := journal.Open(name)
	if errors.Is(err, sandbox.NotFound) { // A newer chart has just displaced this one.
		return charts, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var chart sandbox.Chart
	err = json.NewDecoder(sandbox.Whole(f)).Decode(&chart)
	return append(charts, chart), err
}
