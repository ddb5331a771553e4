// Package audit keeps this node's record of who did what.
//
// Each namespace has a chained log: JSON lines, each of which names the SHA-256
// of the line before it. The lines go into segment files in the node's own
// workspace, which seals them into chunks within a second.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// A segment's tail is rewritten at each commit, so segments are small.
	segmentBytes = 64 << 10
	// SegmentAge is how long one segment takes new events. If Expire is called at this interval, an event stays on
	// disk for about this long past its retention.
	SegmentAge = 10 * time.Minute
)

// An Event is one thing that happened.
type Event struct {
	Version   int       `json:"version"`
	Sequence  uint64    `json:"sequence"`
	Time      time.Time `json:"time" doc:"When the action ended"`
	Node      string    `json:"node"`
	Actor     string    `json:"actor" doc:"Who acted: a token's ID, admin, sandbox for the sandbox's own code, or sandbar for a timer"`
	Client    string    `json:"client,omitempty" doc:"The address that the request came from"`
	RequestID string    `json:"requestId,omitempty" doc:"The request's ID, as the response gave it in X-Request-Id"`
	Action    string    `json:"action"`
	Sandbox   string    `json:"sandbox,omitempty"`
	SandboxID string    `json:"sandboxId,omitempty"`
	Target    string    `json:"target,omitempty" doc:"What was acted on: a path, a snapshot, a fork, a token, a secret, or a URL without its query. For a timer, the reason"`
	Outcome   string    `json:"outcome" doc:"The word ok, or the error's code"`

	Language    string            `json:"language,omitempty"`
	Code        string            `json:"code,omitempty"`
	CodeHash    string            `json:"codeHash,omitempty" doc:"The SHA-256 hash of the code, in hex"`
	Modules     map[string]string `json:"modules,omitempty"`
	ModulesHash string            `json:"modulesHash,omitempty" doc:"The SHA-256 hash of the modules as JSON, in hex"`
	Labels      map[string]string `json:"labels,omitempty"`
	Usage       *sandbox.Usage    `json:"usage,omitempty"`

	Rule         string          `json:"rule,omitempty" doc:"The rule or the preset that decided an outbound request"`
	Secrets      []string        `json:"secrets,omitempty" doc:"The names of the secrets that were added to an outbound request"`
	Detail       string          `json:"detail,omitempty" doc:"Why an action of the sandbox's code, such as an outbound request, was refused or failed"`
	Bindings     []string        `json:"bindings,omitempty" doc:"The bindings that a run was given"`
	Findings     []string        `json:"findings,omitempty" doc:"The findings of the code scan"`
	Paths        []string        `json:"paths,omitempty" doc:"The paths in the workspace that code changed"`
	PathsOmitted int             `json:"pathsOmitted,omitempty" doc:"How many changed paths were left out of paths"`
	Settings     json.RawMessage `json:"settings,omitempty" doc:"The fields of a spec, a namespace or a secret, as they were set"`

	Previous sandbox.Hash `json:"previous" doc:"The SHA-256 hash of the previous event's stored line"`
}

// Config is what a Log needs.
type Config struct {
	Node, ID string
	// Files opens the workspace. It is called again whenever the workspace has failed.
	Files     func() (Files, error)
	Retention func(namespace string) sandbox.Duration
	// Wrote, if set, is told the size of each event that is stored.
	Wrote func(namespace string, n int64)
}

// A Log holds the chains of every namespace.
type Log struct {
	Config

	mu    sync.Mutex
	files Files
	tails map[string]*tail
	// numbered has the last sequence number that each namespace's events were given. An event that could not be
	// stored keeps its number, so that the chain shows the gap.
	numbered map[string]uint64
}

// Files is the workspace that holds the log.
type Files interface {
	sandbox.Workspace
	// SizeOf returns the bytes of all files below a directory.
	SizeOf(dir string) int64
	Close() error
}

// A tail is the end of one namespace's chain.
type tail struct {
	// started is the time of the first event in the newest segment, and time is the time of the last event.
	started, time time.Time
	size          int
	sequence      uint64
	hash          sandbox.Hash
}

// Open opens the log.
func Open(cfg Config) (*Log, error) {
	files, err := cfg.Files()
	if err != nil {
		return nil, err
	}
	return &Log{Config: cfg, files: files, tails: map[string]*tail{}, numbered: map[string]uint64{}}, nil
}

// Close commits the log.
func (l *Log) Close() error { return l.current().Close() }

func (l *Log) current() Files {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files
}

// countdown names a segment for the time of its first event. Names count down, so a listing starts with the newest.
func countdown(unixNano int64) string { return fmt.Sprintf("%016x", math.MaxInt64-unixNano) }

func startOf(segment string) (unixNano int64) {
	down, _ := strconv.ParseInt(segment, 16, 64)
	return math.MaxInt64 - down
}

const root = "audit/"

// dirOf returns the directory of one chain. A node holds its own chains, and those that retired nodes handed over.
func dirOf(node, namespace string) string { return root + node + "/" + namespace + "/" }

// Append adds an event to a namespace's chain.
func (l *Log) Append(namespace string, e Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.append(namespace, e)
	if err == nil {
		return nil
	}
	// A workspace whose commit has failed stays closed. Go on from its last commit.
	if _, _, closed := l.files.Stat(".", false); closed != nil && !errors.Is(closed, sandbox.Interrupted) {
		if files, err := l.Files(); err == nil {
			l.files = files
			clear(l.tails)
		}
	}
	return err
}

func (l *Log) append(namespace string, e Event) error {
	l.numbered[namespace]++
	t, err := l.tail(namespace)
	if err != nil {
		return err
	}
	l.numbered[namespace] = max(l.numbered[namespace], t.sequence+1)
	e.Version = 1
	e.Sequence = l.numbered[namespace]
	e.Previous = t.hash
	e.Node = l.Node
	e.Time = time.Now().UTC()
	if !e.Time.After(t.time) { // Queries rely on the times in a chain rising strictly.
		e.Time = t.time.Add(1)
	}
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	next := tail{
		started:  t.started,
		time:     e.Time,
		size:     t.size + len(line),
		sequence: e.Sequence,
		hash:     sha256.Sum256(line),
	}
	if t.size == 0 || t.size >= segmentBytes || e.Time.Sub(t.started) > SegmentAge {
		next.started = e.Time
		next.size = len(line)
	}
	segment := dirOf(l.ID, namespace) + countdown(next.started.UnixNano())
	if err := l.files.WriteAt(segment, append(line, '\n'), sandbox.Write{Append: true, Create: true}); err != nil {
		return err
	}
	*t = next
	if l.Wrote != nil {
		l.Wrote(namespace, int64(len(line)))
	}
	return nil
}

// lostLately counts a namespace's events that could not be stored since its last stored event.
func (l *Log) lostLately(namespace string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	numbered := l.numbered[namespace]
	if numbered == 0 {
		return 0
	}
	t, err := l.tail(namespace)
	if err != nil {
		return numbered
	}
	return numbered - min(t.sequence, numbered)
}

// Sizes returns the bytes of each namespace's events.
func (l *Log) Sizes() share.Usage {
	files := l.current()
	sizes := share.Usage{}
	nodes, _ := names(files, root) // A directory that cannot be read counts for no namespace.
	for _, node := range nodes {
		namespaces, _ := names(files, root+node)
		for _, namespace := range namespaces {
			sizes[namespace] += files.SizeOf(dirOf(node, namespace))
		}
	}
	return sizes
}

// tail returns the end of a namespace's chain, which it reads from disk the first time. The caller holds l.mu.
func (l *Log) tail(namespace string) (*tail, error) {
	if t := l.tails[namespace]; t != nil {
		return t, nil
	}
	if _, err := l.files.Mkdir(dirOf(l.ID, namespace), 0, true); err != nil {
		return nil, err
	}
	newest, err := l.files.List(dirOf(l.ID, namespace), "", 1)
	if err != nil {
		return nil, err
	}
	t := &tail{}
	if len(newest) > 0 {
		lines, err := readLines(l.files, dirOf(l.ID, namespace), newest[0])
		if err != nil {
			return nil, err
		}
		last := lines[len(lines)-1]
		var e Event
		if err := json.Unmarshal(last, &e); err != nil {
			return nil, err
		}
		t = &tail{sequence: e.Sequence, time: e.Time, hash: sha256.Sum256(last)}
		if e.Action == expiredAction {
			t.hash = e.Previous
		}
	}
	l.tails[namespace] = t
	return t, nil
}

func readLines(files Files, dir string, info sandbox.FileInfo) ([][]byte, error) {
	data := make([]byte, info.Size)
	n, err := files.ReadAt(dir+info.Name, data, 0)
	return bytes.Split(bytes.TrimSuffix(data[:n], []byte("\n")), []byte("\n")), err
}
