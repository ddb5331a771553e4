// Package client is the little HTTP client that the commands share.
package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Client talks to one node.
type Client struct {
	URL   string `json:"url"`
	Token string `json:"token"`
	// Waiting, if set, is told why the node holds a request back.
	Waiting func(why string) `json:"-"`
}

var transport = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 1024}}

// CloseIdle closes the connections that are kept for reuse.
func CloseIdle() { transport.CloseIdleConnections() }

// Sandbox returns the path of a sandbox.
func Sandbox(name string) string {
	return "/v1/sandboxes/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
}

// At returns the path of a sandbox's route that takes a file's path.
func At(name, route, path string) string {
	return Sandbox(name) + "/" + route + "?path=" + url.QueryEscape(path)
}

// Send makes a request, with headers given as name and value. An answer of 400 or
// more comes back as a *sandbox.Error.
func (c Client) Send(
	ctx context.Context,
	method, path string,
	body io.Reader,
	headers ...string,
) (*http.Response, error) {
	if c.Waiting != nil {
		headers = append(headers, "Prefer", sandbox.PreferProcessing)
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: c.interimAnswer})
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.URL, "/")+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := transport.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if response.StatusCode < 400 {
		return response, nil
	}
	return nil, c.Problem(response)
}

func (c Client) interimAnswer(_ int, header textproto.MIMEHeader) error {
	if why := header.Get(sandbox.WaitingHeader); why != "" {
		c.Waiting(why)
	}
	return nil
}

// Problem returns the error of an answer that is one, and closes it.
func (c Client) Problem(response *http.Response) error {
	defer response.Body.Close()
	problem := &sandbox.Error{Code: sandbox.Internal, Detail: c.URL + " answered " + response.Status}
	json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(problem) // a proxy's page leaves the status
	return problem
}

// JSON sends in, unless it is nil, and decodes the answer into out, unless that is.
func (c Client) JSON(ctx context.Context, method, path string, in, out any) error {
	response, err := c.Send(ctx, method, path, encode(in))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal(data, out)
}

func encode(in any) io.Reader {
	var body bytes.Buffer
	if in != nil {
		out := json.NewEncoder(&body)
		out.SetEscapeHTML(false)
		out.Encode(in) // the commands send only what JSON can hold
	}
	return &body
}

// Events makes a request, and calls each with every server-sent event until it
// returns an error. An error event is returned as a *sandbox.Error.
func (c Client) Events(
	ctx context.Context,
	method, path string,
	in any,
	each func(name string, data []byte) error,
) error {
	response, err := c.Send(ctx, method, path, encode(in), "Accept", "text/event-stream")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	name := ""
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the stream broke: %w", err)
		}
		field, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(": "))
		why, waits := strings.CutPrefix(string(line[:min(len(line), 512)]), ": "+sandbox.WaitingComment)
		switch {
		case waits && c.Waiting != nil:
			c.Waiting(strings.TrimSpace(why))
		case string(field) == "event":
			name = string(value)
		case string(field) != "data":
		case name == "error":
			problem := &sandbox.Error{}
			return errors.Join(json.Unmarshal(value, problem), problem)
		default:
			if err := each(name, value); err != nil {
				return err
			}
		}
	}
}
