package worker

import (
	"encoding/json"

	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

// common lists the libraries that one worker compiles for all the others. Compiling them would add 20 ms to a
// namespace's first run. Each one in the list costs every worker its size in memory.
var common = []string{"boot", "rewrite", "npm/acorn", "cell", "result", "errors", "console", "npm/inspect"}

func (w *worker) compile() (wire.Message, error) {
	isolate, err := w.fresh.get()
	if err != nil {
		return wire.Message{}, err
	}
	defer isolate.Dispose()
	var lengths []int
	var all []byte
	for _, name := range common {
		cache := isolate.Compile(name)
		lengths = append(lengths, len(cache))
		all = append(all, cache...)
	}
	return wire.With(lengths, all), nil
}

func adoptBytecode(m wire.Message) error {
	if len(m.Body) == 0 {
		return nil
	}
	var lengths []int
	err := json.Unmarshal(m.Header, &lengths)
	for i, n := range lengths {
		engine.SetCodeCache(common[i], m.Body[:n])
		m.Body = m.Body[n:]
	}
	return err
}
