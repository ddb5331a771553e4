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
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/storage"
)

// A sandbox's journal has the latest images of its runs, for people who watch.
const (
	maxCharts, maxChartBytes = 12, 1 << 20
	// chartSuffix has the version of the format, which is a sandbox.Chart as JSON.
	chartSuffix = ".chart1"
)

func chartFiles(journal sandbox.Journal) ([]sandbox.FileInfo, error) {
	files, err := journal.List()
	return slices.DeleteFunc(files, func(f sandbox.FileInfo) bool {
		return !strings.HasSuffix(f.Name, chartSuffix)
	}), err
}

// keepCharts does nothing in a namespace that keeps no record of what code was run.
func (s *session) keepCharts(outputs []sandbox.RichOutput) {
	images := slices.DeleteFunc(slices.Clone(outputs), func(o sandbox.RichOutput) bool {
		return !slices.Contains([]string{"image/png", "image/jpeg", "image/svg+xml"}, o.MimeType) ||
			len(o.Data) > maxChartBytes
	})
	if len(images) == 0 || s.h.Registry.Policy(s.record().Namespace).AuditCode != "text" {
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
		s.warn("charts", journal.Write(chart.ID+chartSuffix, text, false))
	}
	files, err := chartFiles(journal)
	for _, f := range files[:max(len(files)-maxCharts, 0)] {
		err = errors.Join(err, journal.Remove(f.Name))
	}
	s.warn("charts", err)
}

func (h *Host) readCharts(ctx context.Context, r op.Request, emit op.Emit) error {
	return h.peek(ctx, r.Key, func(tree *storage.Workspace) error {
		var charts []sandbox.Chart
		files, err := chartFiles(tree.Journal())
		for _, file := range files {
			if err == nil && strings.TrimSuffix(file.Name, chartSuffix) > r.After {
				charts, err = appendChart(charts, tree.Journal(), file.Name)
			}
		}
		if err != nil {
			return err
		}
		return emit(op.Event{Charts: charts})
	})
}

func appendChart(charts []sandbox.Chart, journal sandbox.Journal, name string) ([]sandbox.Chart, error) {
	f, err := journal.Open(name)
	if errors.Is(err, sandbox.NotFound) { // a later one has just taken its place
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
