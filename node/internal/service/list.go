package service

import (
	"encoding/base64"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
)

// A Listing is a page of sandboxes, in order of name.
type Listing struct {
	Sandboxes  []*sandbox.Sandbox `json:"sandboxes" nullable:"false"`
	NextCursor string             `json:"nextCursor,omitempty"`
}

// Cursor returns the cursor of a page that ends with name.
func Cursor(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// ParseCursor is the inverse of Cursor.
func ParseCursor(cursor string) (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return "", sandbox.Invalid.Errorf("cursor %.40q is not a nextCursor from this route", cursor)
	}
	return string(name), nil
}

// List returns the caller's sandboxes that have every label: "key" or "key=value".
func (s *Service) List(c Caller, labels []string, cursor string, limit int) (Listing, error) {
	list := Listing{Sandboxes: []*sandbox.Sandbox{}}
	after, err := ParseCursor(cursor)
	if err == nil {
		err = c.May(auth.Read, c.Sandbox)
	}
	for err == nil {
		// No name holds a NUL, so this is the first name after.
		page := s.Registry.Records(sandbox.Key{Namespace: c.Namespace, Name: after + "\x00"}, 1024)
		if len(page) == 0 {
			break
		}
		for _, record := range page {
			if after = record.Name; record.Namespace != c.Namespace {
				return list, nil
			}
			if c.May(auth.Read, record.Name) != nil || !hasLabels(record.Spec, labels) {
				continue
			}
			if len(list.Sandboxes) == limit {
				list.NextCursor = Cursor(list.Sandboxes[limit-1].Name)
				return list, nil
			}
			list.Sandboxes = append(list.Sandboxes, s.Describe(record))
		}
	}
	return list, err
}

func hasLabels(spec sandbox.Spec, labels []string) bool {
	for _, label := range labels {
		key, want, exact := strings.Cut(label, "=")
		if value, ok := spec.Labels[key]; label != "" && (!ok || exact && value != want) {
			return false
		}
	}
	return true
}
