// Package console serves the web console, which is a client of the API like any other.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"sync"
	"time"
)

//go:generate go run ./bundle

//go:embed generated
var files embed.FS

// policy allows no script except the console's own. It allows inline styles because xterm.js needs them, and frames
// from anywhere because a preview may be on any domain.
const policy = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob: data:; " +
	"frame-src http: https:; " +
	"object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Serve adds the console to mux: its page at /, and its other files below /console/.
func Serve(mux *http.ServeMux) {
	entries, _ := files.ReadDir("generated")
	for _, entry := range entries {
		name := entry.Name()
		pattern := "GET /console/" + entry.Name()
		if name == "index.html" {
			pattern = "GET /{$}"
		}
		load := sync.OnceValues(func() ([]byte, string) {
			content, _ := files.ReadFile("generated/" + name)
			return content, fmt.Sprintf(`"%.16x"`, sha256.Sum256(content))
		})
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			content, tag := load()
			for header, value := range map[string]string{"Content-Security-Policy": policy,
				"Referrer-Policy": "no-referrer", "Cache-Control": "no-cache", "ETag": tag} {
				w.Header().Set(header, value)
			}
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
		})
	}
}
