// Package api lists the node's features and doors, and puts them together as one HTTP handler.
package api

import (
	"net/http"
	"slices"

	"github.com/sandbar-edge/sandbar/node/internal/backups"
	"github.com/sandbar-edge/sandbar/node/internal/door/e2b"
	"github.com/sandbar-edge/sandbar/node/internal/door/mcp"
	"github.com/sandbar-edge/sandbar/node/internal/door/preview"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/access"
	"github.com/sandbar-edge/sandbar/node/internal/feature/cluster"
	"github.com/sandbar-edge/sandbar/node/internal/feature/commands"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/feature/kits"
	"github.com/sandbar-edge/sandbar/node/internal/feature/network"
	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
	"github.com/sandbar-edge/sandbar/node/internal/feature/reports"
	"github.com/sandbar-edge/sandbar/node/internal/feature/runs"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/feature/templates"
	"github.com/sandbar-edge/sandbar/node/internal/feature/terminals"
	"github.com/sandbar-edge/sandbar/node/internal/listener"
)

// Config is what the doors and the features are made of.
type Config struct {
	rest.Config
	Links   *ports.Links
	Viewers *terminals.Viewers
	Backups *backups.Backups
}

// restAPI is the list of features. A new feature package needs one line here.
func restAPI(cfg Config) *rest.API {
	a := rest.New(cfg.Config)
	runs.Routes(a)
	commands.Routes(a)
	ports.Routes(a, cfg.Links)
	terminals.Routes(a, cfg.Viewers)
	sandboxes.Routes(a)
	files.Routes(a)
	network.Routes(a)
	templates.Routes(a)
	kits.Routes(a)
	reports.Routes(a)
	access.Routes(a)
	cluster.Routes(a, cfg.Backups)
	return a
}

// Document returns what a node serves as /v1/openapi.json.
func Document() ([]byte, error) { return restAPI(Config{}).Document() }

// A door serves the requests that are its own, and passes the others to next.
type door func(next http.Handler) http.Handler

// Handler is the list of doors. Each door that takes tokens authenticates through auth.Tokens.Identify, and then has
// only a pipeline.Client to act with. The REST door gets the requests that no other door has taken.
func Handler(cfg Config) http.Handler {
	e2bDoor := e2b.New(cfg.Closing, cfg.Pipeline, cfg.Links)
	doors := []door{
		// Previews come first. They are chosen by host name, and every path and header of theirs belongs to a sandbox.
		e2bDoor.Previews,
		preview.Door(cfg.Pipeline, cfg.Links),
		// These two add headers to the answers of all the doors below.
		func(next http.Handler) http.Handler { return listener.Answer(cfg.Stopping, next) },
		cfg.Origins.Share,
		e2bDoor.Before,
		mcp.Door(cfg.Pipeline),
	}
	handler := restAPI(cfg).Handler()
	for _, d := range slices.Backward(doors) {
		handler = d(handler)
	}
	return handler
}
