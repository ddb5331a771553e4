// Package rig holds the fixtures that tests share: a client for a real node's API (API), a terminal client (Viewer), a
// UDP port that can be disconnected (Port), and local stand-ins for the internet, a container registry and S3.
package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// AdminToken is the admin token of every node in a test.
const AdminToken = "test-admin-token"

// An API is a client of one node, with one token.
type API struct {
	T          testing.TB
	URL, Token string
}

// Lasting returns the API for use in a cleanup, when the test's context has ended.
func (a API) Lasting() API {
	a.T = lasting{a.T}
	return a
}

type lasting struct{ testing.TB }

func (lasting) Context() context.Context { return context.Background() }

// A Reply is a whole response.
type Reply struct {
	t      testing.TB
	Status int
	Header http.Header
	Body   string
}

// Open sends a request such as "GET /v1/cluster", with headers as name and value.
func (a API) Open(route string, body io.Reader, headers ...string) (*http.Response, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(
		a.T.Context(),
		method,
		a.URL+strings.Replace(path, "S/", "/v1/sandboxes/", 1),
		body,
	)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+a.Token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return http.DefaultClient.Do(request)
}

// Try makes a request, in whose path "S/" stands for "/v1/sandboxes/". If the node
// does not answer in full, the Status is 0.
func (a API) Try(route, body string, headers ...string) Reply {
	response, err := a.Open(route, strings.NewReader(body), headers...)
	if err != nil {
		return Reply{t: a.T, Body: err.Error()}
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return Reply{t: a.T, Body: err.Error()}
	}
	return Reply{a.T, response.StatusCode, response.Header, string(data)}
}

// Do is Try for a request that must have the given status.
func (a API) Do(status int, route, body string, headers ...string) Reply {
	a.T.Helper()
	reply := a.Try(route, body, headers...)
	if reply.Status != status {
		a.T.Fatalf("%.200s: %d %.500s; want %d", route, reply.Status, reply.Body, status)
	}
	return reply
}

// Run runs code in a sandbox.
func (a API) Run(name, code string) Reply {
	a.T.Helper()
	body, _ := json.Marshal(map[string]string{"code": code})
	return a.Do(http.StatusOK, "POST S/"+name+"/run", string(body))
}

// Get returns the value at a path such as "events.0.action" as text, or the length
// of a list for "events.#".
func (r Reply) Get(path string) string {
	var value any
	json.Unmarshal([]byte(r.Body), &value) // other text has no values
	for step := range strings.SplitSeq(path, ".") {
		list, isList := value.([]any)
		object, _ := value.(map[string]any)
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			value = list[i]
		} else {
			value = object[step]
			if isList && step == "#" {
				value = len(list)
			}
		}
	}
	return fmt.Sprint(value)
}

// Has checks values in the body. Its arguments alternate between a path for Get and the expected text.
func (r Reply) Has(pairs ...string) Reply {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := r.Get(pairs[i]); got != pairs[i+1] {
			r.t.Errorf("%s is %.200q, want %q, in %.600s", pairs[i], got, pairs[i+1], r.Body)
		}
	}
	return r
}

// Is checks the whole body.
func (r Reply) Is(body string) Reply {
	r.t.Helper()
	if r.Body != body {
		r.t.Errorf("the body is %.200q, want %.200q", r.Body, body)
	}
	return r
}

// Stream opens an event stream. Each call of next returns an event as its name, a
// space and its data, or "" at the end.
func (a API) Stream(route, body string) (next func() string, hangUp func()) {
	a.T.Helper()
	response, err := a.Open(route, strings.NewReader(body), "Accept", "text/event-stream")
	if err != nil || response.StatusCode != http.StatusOK {
		a.T.Fatalf("%s: %v, %v", route, response, err)
	}
	hangUp = func() { response.Body.Close() }
	a.T.Cleanup(hangUp)
	lines := bufio.NewReader(response.Body)
	return func() string {
		for {
			line, err := lines.ReadString('\n')
			if err != nil {
				return ""
			}
			if name, ok := strings.CutPrefix(strings.TrimSpace(line), "event: "); ok {
				data, _ := lines.ReadString('\n')
				return name + strings.TrimSpace(data)[len("data:"):]
			}
		}
	}, hangUp
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}
