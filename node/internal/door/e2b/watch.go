package e2b

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A watch is a client's request to watch a directory. The ID that the client gets for a polled watch is this
// struct, encoded, so the door need not store it.
type watch struct {
	Path                    string
	Recursive, IncludeEntry bool
	// Dir is Path with its links resolved. ID is the owner's ID for a polled watch.
	Dir, ID string
}

type polling struct{ WatcherID string }

func (d *Door) watchRoutes() {
	streaming(d, filesystem+"WatchDir", (*envdCall).watchDir)
	unary(d, filesystem+"CreateWatcher", (*envdCall).createWatcher)
	unary(d, filesystem+"GetWatcherEvents", (*envdCall).watcherEvents)
	unary(d, filesystem+"RemoveWatcher", (*envdCall).removeWatcher)
}

func (v *envdCall) createWatcher(w *watch) (message, error) {
	if err := v.resolve(w); err != nil {
		return nil, err
	}
	id, err := files.StartPolledWatch.Call(v.ctx, v.target(), w.Dir)
	w.ID = id
	text, _ := json.Marshal(w)
	return message{"watcherId": base64.RawURLEncoding.EncodeToString(text)}, err
}

func (v *envdCall) resolve(w *watch) error {
	found, err := files.Stat.Call(v.ctx, v.target(), files.StatInput{Path: v.sandbarPath(w.Path), Resolve: true})
	w.Dir = found.Resolved
	switch {
	case err != nil:
		return err
	case found.Info.Type != sandbox.TypeDir:
		return sandbox.Invalid.Errorf("%q is not a directory", v.absolute(w.Path))
	case !sandbox.Below(sandbox.Root, w.Dir):
		return unsupported("watches outside " + sandbox.Home)
	}
	return nil
}

func (v *envdCall) watchDir(w *watch, send func(message) error) error {
	if err := v.resolve(w); err != nil {
		return err
	}
	var release func()
	v.ctx, release = sandbox.Within(v.ctx, v.closing)
	defer release()
	stop := func() {}
	defer func() { stop() }()
	_, err := files.Watch.Stream(v.ctx, v.target(), w.Dir, op.Streams[sandbox.Change]{
		Started: func() error {
			send, stop = httplimit.WithHeartbeats(v.ctx, send, message{"keepalive": message{}})
			return send(message{"start": message{}})
		},
		Answer: func(change sandbox.Change) error {
			return v.translate(w, change, func(event message) error { return send(message{"filesystem": event}) })
		},
	})
	return err
}

// watch decodes the watcher's ID. A malformed ID gives an empty watch, which the owner then does not find.
func (p *polling) watch() (w watch) {
	text, _ := base64.RawURLEncoding.DecodeString(p.WatcherID)
	json.Unmarshal(text, &w)
	return w
}

func (v *envdCall) removeWatcher(in *polling) (message, error) {
	return nil, files.PollWatch.Do(v.ctx, v.target(), files.PollInput{ID: in.watch().ID, End: true})
}

func (v *envdCall) watcherEvents(in *polling) (message, error) {
	w := in.watch()
	changes, err := files.PollWatch.Call(v.ctx, v.target(), files.PollInput{ID: w.ID})
	if err != nil {
		return nil, err
	}
	events := []message{}
	collect := func(event message) error {
		events = append(events, event)
		return nil
	}
	for _, change := range changes {
		if err := v.translate(&w, change, collect); err != nil {
			return nil, err
		}
	}
	return message{"events": events}, nil
}

// eventKinds maps the types of Sandbar's changes to the types of E2B's events.
var eventKinds = map[string]string{"create": "CREATE", "modify": "WRITE", "delete": "REMOVE"}

// translate emits the events that a change causes for a watch.
func (v *envdCall) translate(w *watch, change sandbox.Change, emit func(message) error) error {
	name, below := strings.CutPrefix(change.Path, w.Dir+"/")
	if change.Type == "overflow" {
		return sandbox.Overloaded.Errorf(
			"the watcher has missed changes, since it fell behind or the sandbox changed node; " +
				"list the directory, and watch it again",
		)
	}
	if !below || !w.Recursive && strings.Contains(name, "/") {
		return nil
	}
	var kinds []string
	if kind, known := eventKinds[change.Type]; known {
		kinds = append(kinds, kind)
	}
	var there message
	if change.Type == "create" || change.Type == "modify" && w.IncludeEntry {
		if info, err := v.stat(change.Path, false); err == nil {
			// An upload appears whole, so its content has no change of its own.
			there = entry(path.Join(v.absolute(w.Path), name), info)
			if change.Type == "create" && info.Type == sandbox.TypeFile && info.Size > 0 {
				kinds = append(kinds, "WRITE")
			}
		}
	}
	for _, kind := range kinds {
		event := message{"name": name, "type": "EVENT_TYPE_" + kind}
		if w.IncludeEntry && there != nil {
			event["entry"] = there
		}
		if err := emit(event); err != nil {
			return err
		}
	}
	return nil
}
