package isolates

import (
	"encoding/json"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/runtime"
)

// Node returns the Node.js interpreter for microVMs, which gives a cell the same meaning that it has in an isolate.
func Node() sandbox.Interpreter { return node() }

var node = sync.OnceValue(func() sandbox.Interpreter {
	script, libraries := runtime.ForNode()
	setup, _ := json.Marshal(libraries)
	return sandbox.Interpreter{Name: "javascript", Argv: []string{"node", "-e", script}, Setup: setup}
})
