package rest

import (
	"maps"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// These are the media types that several routes have.
const (
	JSONType   = "application/json"
	EventsType = "text/event-stream"
	BytesType  = "application/octet-stream"
)

// An Option says something about a route that the handler's types cannot say.
type Option func(*definition)

type definition struct {
	huma.Operation
	api          *API
	streamedBody *huma.RequestBody
}

func content[T any](a *API, mediaType string) map[string]*huma.MediaType {
	schema := a.huma.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
	return map[string]*huma.MediaType{mediaType: {Schema: schema}}
}

func binary(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: "string", Format: "binary"}}}
}

// Status sets the status of a success.
func Status(code int) Option { return func(d *definition) { d.DefaultStatus = code } }

// MaxBody sets the limit of the JSON body.
func MaxBody(bytes int64) Option { return func(d *definition) { d.MaxBodyBytes = bytes } }

// Describe adds a paragraph to the route's summary.
func Describe(text string) Option { return func(d *definition) { d.Description = text } }

// Mentions adds a type to the document, for a route that reads it with Decode.
func Mentions[T any]() Option { return func(d *definition) { content[T](d.api, "") } }

// MayCreate documents the status 201 of a handler that returns MaybeCreated.
func MayCreate[T any](description string) Option {
	return func(d *definition) {
		d.Responses["201"] = &huma.Response{Description: description, Content: content[T](d.api, JSONType)}
	}
}

// WebSocket documents a route that becomes a WebSocket.
func WebSocket(description string) Option {
	return func(d *definition) {
		d.DefaultStatus = http.StatusSwitchingProtocols
		d.Description = description
	}
}

// Gives documents that a streamed answer holds a T. A route may give several media types.
func Gives[T any](mediaType string) Option {
	return func(d *definition) {
		if d.Responses["200"] == nil {
			d.Responses["200"] = &huma.Response{Description: "OK", Content: map[string]*huma.MediaType{}}
		}
		maps.Copy(d.Responses["200"].Content, content[T](d.api, mediaType))
	}
}

// GivesBytes documents a streamed answer that is not JSON.
func GivesBytes(mediaType string) Option {
	return func(d *definition) {
		d.Responses["200"] = &huma.Response{Description: "OK", Content: binary(mediaType)}
	}
}

// GivesRanges documents the answer to a Range header.
func GivesRanges(d *definition) {
	d.Responses["206"] = &huma.Response{Description: "The requested range", Content: binary(BytesType)}
}

// TakesBytes documents a body that the handler streams. A PUT must have that body.
func TakesBytes(mediaType string) Option {
	return func(d *definition) {
		d.streamedBody = &huma.RequestBody{Required: d.Method == http.MethodPut, Content: binary(mediaType)}
	}
}

// GivesOutputThen is for a route that runs something. Its answer is a T, or an event stream of output and then a T.
// Its body may be as large as a run.
func GivesOutputThen[T any]() Option {
	return func(d *definition) {
		d.MaxBodyBytes = sandbox.MaxRunBytes
		d.Middlewares = huma.Middlewares{shedEarly}
		d.Description = "With Accept: text/event-stream the answer is stdout and stderr events, each a Chunk, " +
			"and then one result or error event."
		Gives[T](JSONType)(d)
		Gives[Chunk](EventsType)(d)
		d.Responses["200"].Description = "The work ended, whether or not it succeeded"
	}
}
