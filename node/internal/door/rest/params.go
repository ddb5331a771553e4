package rest

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// The types in this file are parts that the inputs of several routes embed.

// SandboxPath starts the path of every route about one sandbox.
const SandboxPath = "/v1/sandboxes/{name}"

// Named names a sandbox.
type Named struct {
	Name     string `path:"name" doc:"The sandbox's name, percent-encoded. A name is 1 to 256 bytes of UTF-8 without control characters"`
	Existing bool   `query:"existing" doc:"Fail with sandbox_not_found if the sandbox does not exist, instead of creating it on first use"`
}

// SandboxName returns the name as the caller meant it. Do not read Name directly.
func (n Named) SandboxName() string { return strings.Replace(n.Name, slashName, "/", 1) }

// Target returns the sandbox, as the request's caller reaches it.
func (n Named) Target(ctx context.Context) op.Target {
	target := Client(ctx).At(n.SandboxName())
	target.Existing = n.Existing
	return target
}

// Keyed makes a request safe to repeat.
type Keyed struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"A request that repeats an earlier request's key is not carried out again. It gets the earlier answer, or outcome_unknown"`
}

// Paged asks for one page of a list.
type Paged struct {
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
	Cursor string `query:"cursor" doc:"The nextCursor of the previous page"`
}

// Cursor returns the cursor of a page that ends with a name.
func Cursor(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// ParseCursor is the inverse of Cursor.
func ParseCursor(cursor string) (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return "", sandbox.Invalid.Errorf("cursor %.40q is not a nextCursor from this route", cursor)
	}
	return string(name), nil
}

// OrZero returns an optional body, or the zero value if the body was left out.
func OrZero[T any](body *T) (value T) {
	if body != nil {
		value = *body
	}
	return value
}
