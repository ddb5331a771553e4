package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/jsonlimit"
)

// Encode writes a value as the API's JSON.
func Encode(w io.Writer, v any) error {
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	return out.Encode(v)
}

func unmarshal(data []byte, v any) error {
	if !utf8.Valid(data) { // encoding/json would change such bytes in silence.
		return errors.New("JSON must be UTF-8")
	}
	// Each body is first decoded into an "any", to be validated. That takes much memory for each value, so their number
	// is limited. A run's input and a binding's result need no validation, and are left out.
	if _, loose := v.(*any); loose && len(data) > jsonlimit.MaxValues {
		data = jsonlimit.Without("input", jsonlimit.Without("result", data))
		if err := jsonlimit.Check(data); err != nil {
			return err
		}
	}
	return json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), v)
}

// Decode validates and decodes a WebSocket's message, just as a route's body is validated and decoded.
// The message's type must be in the document already; see Mentions.
func (a *API) Decode(data []byte, into any) error {
	var loose any
	if err := unmarshal(data, &loose); err != nil {
		return sandbox.Invalid.Errorf("a message cannot be read: %v", err)
	}
	schemas := a.huma.OpenAPI().Components.Schemas
	schema := schemas.Schema(reflect.TypeOf(into).Elem(), false, "")
	result := &huma.ValidateResult{}
	huma.Validate(schemas, schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, loose, result)
	if len(result.Errors) > 0 {
		return sandbox.Invalid.Errorf("%v", huma.NewError(http.StatusBadRequest, "", result.Errors...))
	}
	if err := unmarshal(data, into); err != nil {
		return sandbox.Invalid.Errorf("%v", err)
	}
	return nil
}

// JSON is a handler's answer with a JSON body.
type JSON[T any] struct{ Body T }

// Answer returns a body, or the error if that is set.
func Answer[T any](body T, err error) (*JSON[T], error) { return &JSON[T]{body}, err }

// NoContent is a handler's answer without a body.
type NoContent = struct{}

// MaybeCreated is a handler's answer with status 201 or 200. Its route needs the option MayCreate.
type MaybeCreated[T any] struct {
	Status int
	Body   T
}

// AnswerCreated is Answer, with status 201 if created is set.
func AnswerCreated[T any](body T, created bool, err error) (*MaybeCreated[T], error) {
	if created {
		return &MaybeCreated[T]{http.StatusCreated, body}, err
	}
	return &MaybeCreated[T]{http.StatusOK, body}, err
}

// NeverNull returns a list that is "[]" in JSON when it is empty.
func NeverNull[T any](items []T) []T { return append([]T{}, items...) }
