// Package tracing sends OpenTelemetry traces to a collector. No span holds code, a path or a sandbox's name.
package tracing

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A Tracer that is nil costs nothing.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// Check fails unless a collector's URL, if there is one, and a ratio can be used.
func Check(endpoint string, ratio float64) error {
	if u, err := url.Parse(
		endpoint,
	); endpoint != "" &&
		(err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil) {
		return errors.New(
			"--otlp-endpoint takes a URL such as http://localhost:4318; credentials go in OTEL_EXPORTER_OTLP_HEADERS",
		)
	}
	if !(ratio >= 0 && ratio <= 1) {
		return fmt.Errorf("--trace-ratio is %v; give a number from 0 to 1", ratio)
	}
	return nil
}

// Open returns nil without an endpoint. It does not wait for the collector, and drops what that does not take.
func Open(endpoint string, ratio float64, node, region string) (*Tracer, error) {
	if endpoint == "" {
		return nil, nil
	}
	endpoint = strings.TrimRight(endpoint, "/")
	if !strings.HasSuffix(endpoint, "/v1/traces") {
		endpoint += "/v1/traces"
	}
	exporter, err := otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(endpoint))
	if err != nil {
		return nil, err
	}
	provider := sdk.NewTracerProvider(
		sdk.WithBatcher(exporter, sdk.WithBatchTimeout(time.Second)),
		sdk.WithSampler(sdk.ParentBased(sdk.TraceIDRatioBased(ratio))),
		sdk.WithResource(resource.NewSchemaless(
			attribute.String(
				"service.name",
				"sandbar",
			),
			attribute.String("service.instance.id", node),
			attribute.String("service.version", sandbox.Release()),
			attribute.String("cloud.region", region),
		)),
	)
	return &Tracer{provider, provider.Tracer("sandbar")}, nil
}

// Close gives the collector a moment to take the rest.
func (t *Tracer) Close() error {
	if t != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		t.provider.Shutdown(ctx) // a collector that is down is no failure of the node's
	}
	return nil
}

// A Span is one node's part in an operation.
type Span struct{ span trace.Span }

const parentHeader = "traceparent"

// Enter starts the span of a request that came to this node, and Execute that of the node that carries it
// out. Each continues the request's trace, and becomes the parent there.
func (t *Tracer) Enter(r *op.Request) Span   { return t.start(r, "", trace.SpanKindServer) }
func (t *Tracer) Execute(r *op.Request) Span { return t.start(r, "execute ", trace.SpanKindInternal) }

func (t *Tracer) start(r *op.Request, prefix string, kind trace.SpanKind) Span {
	if t == nil {
		return Span{}
	}
	carrier := propagation.MapCarrier{parentHeader: r.Actor.Trace}
	ctx, span := t.tracer.Start(
		propagation.TraceContext{}.Extract(context.Background(), carrier),
		prefix+r.Op.Name,
		trace.WithSpanKind(kind),
	)
	propagation.TraceContext{}.Inject(ctx, carrier)
	r.Actor.Trace = carrier[parentHeader]
	if !span.IsRecording() {
		return Span{}
	}
	span.SetAttributes(
		attribute.String("sandbar.namespace", r.Key.Namespace),
		attribute.String("sandbar.request_id", r.Actor.RequestID),
	)
	return Span{span}
}

// End takes the sandbox's ID only if it is needed. A failure of the node's own marks the span, and one of the code does
// not.
func (s Span) End(outcome string, err error, sandboxID func() string) {
	if s.span != nil {
		if err != nil && !errors.Is(err, context.Canceled) && sandbox.Public(err).Code.HTTPStatus() >= 500 {
			s.span.SetStatus(codes.Error, outcome)
		}
		s.span.SetAttributes(
			attribute.String("sandbar.outcome", outcome),
			attribute.String("sandbar.sandbox_id", sandboxID()),
		)
		s.span.End()
	}
}
