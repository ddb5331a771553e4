package sandbar

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
)

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	json         any
	body         *upload
	// key is for idempotency.
	key string
	// safe says that it may be carried out twice, as a GET always may.
	safe bool
	// creates says that it would create its sandbox, and confirm that it would hear too late that that is gone.
	creates, confirm bool
}

func (r request) target() string { return strings.TrimSuffix(r.path+"?"+r.query.Encode(), "?") }

func (r request) with(key, value string) request {
	query := url.Values{key: {value}}
	maps.Copy(query, r.query)
	r.query = query
	return r
}

func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// send makes one attempt, and returns an answer that is no refusal.
func (c *cluster) send(ctx context.Context, url string, r request) (*http.Response, error) {
	body := r.body.attempt()
	if r.json != nil {
		text, err := json.Marshal(r.json)
		body = bytes.NewReader(text)
		if err != nil {
			return nil, ErrInvalidRequest.errorf("%v", err)
		}
	}
	message, err := http.NewRequestWithContext(ctx, r.method, url, body)
	if err != nil {
		return nil, ErrInvalidRequest.errorf("%v", err)
	}
	if !printable(r.key) {
		return nil, ErrInvalidRequest.errorf("an idempotency key must be printable ASCII")
	}
	if r.key != "" {
		message.Header.Set("Idempotency-Key", r.key)
	}
	maps.Copy(message.Header, r.header)
	message.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.http.Do(message)
	var own unreadable
	var network *net.OpError
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.As(err, &own):
		return nil, own.error
	case err != nil:
		return nil, broken{
			err,
			!(errors.As(err, &network) && (network.Op == "dial" || network.Op == "proxyconnect") ||
				errors.As(err, &certificate)),
		}
	case response.StatusCode >= 300:
		return nil, refusal(response)
	}
	return response, nil
}

func (c *cluster) fetch(ctx context.Context, url string, r request) ([]byte, error) {
	response, err := c.send(ctx, url, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, broken{err, true}
	}
	return text, nil
}

// call makes a request whose answer is JSON, or empty.
func call[T any](ctx context.Context, l link, r request) (*T, error) {
	answer := new(T)
	err := l.perform(ctx, r, func(url string) error {
		text, err := l.via().fetch(ctx, url, r)
		if len(text) > 0 {
			err = json.Unmarshal(text, answer)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return answer, nil
}

func do(ctx context.Context, l link, r request) error {
	_, err := call[struct{}](ctx, l, r)
	return err
}

func pages[T any](ctx context.Context, l link, path string, query url.Values, field string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		first := request{method: "GET", path: path, query: query}
		for r := first; ; {
			var items []T
			var cursor string
			page, err := call[map[string]json.RawMessage](ctx, l, r)
			if err == nil {
				err = json.Unmarshal((*page)[field], &items)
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
			if json.Unmarshal((*page)["nextCursor"], &cursor) != nil { // the last has none
				return
			}
			r = first.with("cursor", cursor)
		}
	}
}

func collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
