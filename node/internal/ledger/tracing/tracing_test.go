package tracing

import (
	"errors"
	"math"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func TestUnusableSettingsAreRefused(t *testing.T) {
	if err := errors.Join(Check("", 0), Check("http://localhost:4318", 1)); err != nil {
		t.Error(err)
	}
	for endpoint, ratio := range map[string]float64{"localhost:4318": 1, "http://u:p@localhost": 1, "": math.NaN()} {
		if Check(endpoint, ratio) == nil {
			t.Errorf("%q with ratio %v was accepted", endpoint, ratio)
		}
	}
}

func TestSpansContinueTheCallersTraceAndMarkOnlyTheNodesFailures(t *testing.T) {
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	recorder := tracetest.NewSpanRecorder()
	tracer := &Tracer{tracer: sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("test")}
	r := &op.Request{Op: &op.Operation{Traits: op.Traits{Name: "run"}}}
	r.Actor.Trace = "00-" + traceID + "-b7ad6b7169203331-01"
	sandboxID := func() string { return "id" }

	entered := tracer.Enter(r)
	tracer.Execute(r).End("internal", errors.New("the disk failed"), sandboxID)
	entered.End("forbidden", sandbox.Forbidden.Errorf("no"), sandboxID)

	inner := recorder.Ended()[0]
	outer := recorder.Ended()[1]
	if outer.SpanContext().TraceID().String() != traceID || inner.Parent().SpanID() != outer.SpanContext().SpanID() {
		t.Errorf("the spans are not nested in the caller's trace: %v in %v", inner.Parent(), outer.SpanContext())
	}
	if inner.Status().Code != codes.Error || outer.Status().Code != codes.Unset {
		t.Errorf("the statuses are %v and %v", inner.Status(), outer.Status())
	}
}
