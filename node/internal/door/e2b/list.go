package e2b

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
)

// maxListed bounds a list that is read whole, since E2B's lists are in order of time and Sandbar's in order of name.
const maxListed = 20_000

// pageToken returns the token of a page that ends with a sandbox. Tokens sort in order of creation.
func pageToken(s *sandbox.Sandbox) string {
	return fmt.Sprintf("%015d%s", s.CreatedAt.UnixMilli(), s.Name)
}

// labelled returns the sandboxes that have some labels, newest first.
func (c *call) labelled(labels ...string) (all []*sandbox.Sandbox, _ error) {
	for cursor := ""; ; {
		page, err := sandboxes.List(c.ctx, c.client, sandboxes.Filter{Labels: labels, Cursor: cursor, Limit: 1000})
		all = append(all, page.Sandboxes...)
		cursor = page.NextCursor
		if err != nil {
			return nil, err
		}
		if len(all) > maxListed {
			return nil, sandbox.TooLarge.Errorf(
				"more than %d match; narrow the list, or page through /v1/sandboxes",
				maxListed,
			)
		}
		if cursor == "" {
			slices.SortFunc(all, func(a, b *sandbox.Sandbox) int { return cmp.Compare(pageToken(b), pageToken(a)) })
			return all, nil
		}
	}
}

// page answers with the page of a list that the query asks for. The list must be sorted newest first.
func (c *call) page(all []*sandbox.Sandbox, describe func(*sandbox.Sandbox) any) (any, error) {
	query := c.r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil || limit < 1 {
		return nil, sandbox.Invalid.Errorf("limit must be a number from 1 up")
	}
	direction := -1
	after := query.Get("nextToken")
	items := []any{}
	if query.Get("order") == "asc" {
		slices.Reverse(all)
		direction = 1
	}
	all = slices.DeleteFunc(all, func(s *sandbox.Sandbox) bool {
		return after != "" && cmp.Compare(pageToken(s), after) != direction
	})
	for _, s := range all[:min(len(all), limit)] {
		items = append(items, describe(s))
	}
	if len(all) > limit {
		c.w.Header().Set("X-Next-Token", pageToken(all[limit-1]))
	}
	return items, nil
}

func (c *call) list() (any, error) {
	query := c.r.URL.Query()
	labels, err := metadataLabels(query.Get("metadata"))
	since, failure := time.Parse(time.RFC3339, cmp.Or(query.Get("startedAfter"), "1970-01-01T00:00:00Z"))
	if err := cmp.Or(err, failure); err != nil {
		return nil, sandbox.Invalid.Errorf("the query is malformed: %v", err)
	}
	if template := query.Get("template"); template != "" {
		labels = append(labels, templateLabel+"="+template)
	}
	all, err := c.labelled(append(labels, templateLabel)...)
	if err != nil {
		return nil, err
	}
	states := strings.Join(query["state"], ",")
	all = slices.DeleteFunc(all, func(s *sandbox.Sandbox) bool {
		b := e2bSandbox{s}
		inState := states == "" || strings.Contains(states, b.state())
		return !b.live() || !inState || s.CreatedAt.Before(since)
	})
	return c.page(all, func(s *sandbox.Sandbox) any { return c.describe(e2bSandbox{s}) })
}

// metadataLabels turns the metadata parameter into label filters. The parameter is itself a query string, and the
// clients escape its keys and values one more time.
func metadataLabels(text string) (labels []string, _ error) {
	pairs, err := url.ParseQuery(text)
	for key, values := range pairs {
		label, escapeErr := url.PathUnescape(key + "=" + values[0])
		labels = append(labels, label)
		err = cmp.Or(err, escapeErr)
	}
	return labels, err
}
