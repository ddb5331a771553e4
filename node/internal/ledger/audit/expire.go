package audit

import (
	"encoding/json"
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// expiredAction marks the line that stands for a chain in which every event has expired. The line has the sequence
// number of the last event, and the hash of the last event as Previous.
const expiredAction = "expired"

// Expire removes the segments that are past their namespace's retention, and reports whether there were any.
func (l *Log) Expire() (removedAny bool, _ error) {
	files := l.current()
	nodes, failures := names(files, root)
	for _, node := range nodes {
		namespaces, err := names(files, root+node)
		for _, namespace := range namespaces {
			before := files.SizeOf(dirOf(node, namespace))
			err = errors.Join(err, l.expire(files, node, namespace))
			removedAny = removedAny || files.SizeOf(dirOf(node, namespace)) < before
		}
		failures = errors.Join(failures, err)
	}
	return removedAny, failures
}

func (l *Log) expire(files Files, node, namespace string) error {
	cutoff := l.cutoff(namespace)
	dir := dirOf(node, namespace)
	if cutoff.IsZero() {
		return nil
	}
	for after := ""; ; {
		segments, err := files.List(dir, after, 1024)
		if err != nil || len(segments) == 0 {
			return err
		}
		for _, info := range segments {
			switch {
			case !info.ModifiedAt.Before(cutoff):
			case after == "" && node == l.ID:
				err = l.expireNewest(namespace, info)
			default:
				err = files.Remove(dir+info.Name, false)
			}
			after = info.Name
			if err != nil {
				return err
			}
		}
	}
}

// expireNewest keeps only what the chain needs to go on.
func (l *Log) expireNewest(namespace string, listed sandbox.FileInfo) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, err := l.tail(namespace)
	if err != nil {
		return err
	}
	dir := dirOf(l.ID, namespace)
	newest, err := l.files.List(dir, "", 1)
	if err != nil || newest[0] != listed {
		return err // Unless err is set, the chain has grown since it was listed.
	}
	marker := Event{Version: 1, Sequence: t.sequence, Time: t.time, Action: expiredAction, Previous: t.hash}
	line, _ := json.Marshal(marker)
	t.size = 0
	return l.files.WriteAt(dir+listed.Name, append(line, '\n'), sandbox.Write{Truncate: true})
}
