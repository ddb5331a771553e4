// Package httpapi is the low-level client of Sandbar's HTTP API. Package sandbar and the sandbar command are both
// built on it. Most programs should use package sandbar, which adds typed results, retries and failover.
//
// Each route of the API has a function here that returns a Request. Those functions are generated from the OpenAPI
// document, and are named after its operation IDs. A Node sends a Request to one node, exactly once:
//
//	node := httpapi.Node{URL: "http://127.0.0.1:7070", Token: token}
//	var info struct{ Size int64 }
//	err := node.Call(ctx, httpapi.StatFile("user-123", httpapi.StatFileQuery{Path: "report.md"}), &info)
//
// The names in this package are not covered by Sandbar's promise of compatibility.
package httpapi

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
)

// A Request is a call of the API that is not yet addressed to a node. Its methods return changed copies.
type Request struct {
	// Path is already escaped.
	Method, Path string
	Query        url.Values
	Header       http.Header
	// JSON, if it is not nil, is encoded and sent in place of Body.
	JSON any
	Body io.Reader
	// ItemsKey is set if the response is a list. It names the field of the response that has the items.
	ItemsKey string
}

// WithQuery sets a query parameter.
func (r Request) WithQuery(key, value string) Request {
	query := url.Values{}
	maps.Copy(query, r.Query)
	query.Set(key, value)
	r.Query = query
	return r
}

// WithHeader sets a header.
func (r Request) WithHeader(key, value string) Request {
	header := http.Header{}
	maps.Copy(header, r.Header)
	header.Set(key, value)
	r.Header = header
	return r
}

// WithBody sets a body that is not JSON, such as the content of a file.
func (r Request) WithBody(body io.Reader) Request {
	r.Body = body
	return r
}

// Existing makes the request fail with sandbox_not_found where it would otherwise create its sandbox.
func (r Request) Existing() Request { return r.WithQuery("existing", "true") }

// AsEvents asks for the response as server-sent events.
func (r Request) AsEvents() Request { return r.WithHeader("Accept", "text/event-stream") }

// Target returns the path and the query, as they follow a node's URL.
func (r Request) Target() string {
	if len(r.Query) == 0 {
		return r.Path
	}
	return r.Path + "?" + r.Query.Encode()
}

// HasAmbiguousPath reports whether a name or an ID in the path is empty, "." or "..". A proxy could take such a
// path for another route.
func (r Request) HasAmbiguousPath() bool {
	withDots := strings.ReplaceAll(r.Path, escapedDot, ".")
	return path.Clean(withDots) != withDots
}

const escapedDot = "%2E"

// segment escapes a name or an ID for a path. It also escapes "." and "..", which a server would resolve.
func segment(name string) string {
	if name == "." || name == ".." {
		return strings.Repeat(escapedDot, len(name))
	}
	return url.PathEscape(name)
}

// addQuery adds a query parameter, unless its value is zero.
func addQuery[T comparable](r *Request, key string, value T) {
	var zero T
	if value != zero {
		addQueryList(r, key, []T{value})
	}
}

// addQueryList adds a query parameter once for each value.
func addQueryList[T any](r *Request, key string, values []T) {
	for _, value := range values {
		if r.Query == nil {
			r.Query = url.Values{}
		}
		r.Query.Add(key, queryText(value))
	}
}

func queryText(value any) string {
	if moment, ok := value.(time.Time); ok {
		return moment.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Sprint(value)
}

// Items goes through every page of a list. It fetches each page with call, which must decode the response into page.
func Items[T any](list Request, call func(r Request, page any) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for r := list; ; {
			var page map[string]json.RawMessage
			var items []T
			err := call(r, &page)
			if err == nil {
				err = json.Unmarshal(page[list.ItemsKey], &items)
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			var cursor string
			if json.Unmarshal(page["nextCursor"], &cursor) != nil { // The last page has no cursor.
				return
			}
			r = list.WithQuery("cursor", cursor)
		}
	}
}

// Collect returns all the items, or the first error.
func Collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
