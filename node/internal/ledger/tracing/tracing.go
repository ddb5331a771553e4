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

// A Tracer makes spans for requests. A nil Tracer is valid, and does nothing.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// Check validates --otlp-endpoint, which may be empty, and --trace-ratio.
func Check(endpoint string, ratio float64) error {
	if endpoint != "" && !isCollectorURL(endpoint) {
		return errors.New(
			"--otlp-endpoint takes a URL such as http://localhost:4318; credentials go in OTEL_EXPORTER_OTLP_HEADERS",
		)
	}
	if !(ratio >= 0 && ratio <= 1) { // Written this way, the check refuses NaN too.
		return fmt.Errorf("--trace-ratio is %v; give a number from 0 to 1", ratio)
	}
	return nil
}

func isCollectorURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil
}

// Open returns nil without an endpoint. The tracer never waits for the collector, and drops spans that it cannot send.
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
			attribute.String("service.name", "sandbar"),
			attribute.String("service.instance.id", node),
			attribute.String("service.version", sandbox.Release()),
			attribute.String("cloud.region", region),
		)),
	)
	return &Tracer{provider, provider.Tracer("sandbar")}, nil
}

// Close gives the collector one second to take the remaining spans.
func (t *Tracer) Close() error {
	if t != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		t.provider.Shutdown(ctx) // A collector that is down must not fail the node's shutdown.
	}
	return nil
}

// A Span is one node's part in an operation.
type Span struct{ span trace.Span }

const parentHeader = "traceparent"

// Enter starts a request's span on the node where the request came in. The span continues the caller's trace, and
// becomes the parent that the request carries from here on.
func (t *Tracer) Enter(r *op.Request) Span { return t.start(r, "", trace.SpanKindServer) }

// Execute is like Enter, for the node that carries the request out.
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

// End ends the span, and calls sandboxID only if the span is recorded. A failure of the node marks the span as an
// error. A failure of the caller or of the caller's code does not.
func (s Span) End(outcome string, err error, sandboxID func() string) {
	if s.span == nil {
		return
	}
	if err != nil && !errors.Is(err, context.Canceled) && sandbox.Public(err).Code.HTTPStatus() >= 500 {
		s.span.SetStatus(codes.Error, outcome)
	}
	s.span.SetAttributes(
		attribute.String("sandbar.outcome", outcome),
		attribute.String("sandbar.sandbox_id", sandboxID()),
	)
	s.span.End()
}
