package runs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

func TestEachCallOfABindingGetsItsOwnAnswerInAnyOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		returns, client := io.Pipe()
		defer client.Close()
		ids := map[string]uint64{}
		c := &caller{returns: returns, sendCall: func(call sandbox.Call) error {
			ids[call.Method] = call.ID
			return nil
		}}
		var value json.RawMessage
		var failure error
		go func() { value, _ = c.call(t.Context(), sandbox.Call{Method: "succeeds"}) }()
		go func() { _, failure = c.call(t.Context(), sandbox.Call{Method: "fails"}) }()
		synctest.Wait()
		fmt.Fprintf(
			client,
			`{"id": 99} {"id": %d, "error": "no"} {"id": %d, "result": 7} `,
			ids["fails"],
			ids["succeeds"],
		)
		synctest.Wait()
		if string(value) != "7" || !errors.Is(failure, sandbox.BindingFailed) || len(c.waiting) > 0 {
			t.Errorf("the calls got %s and %v, and %d still wait", value, failure, len(c.waiting))
		}
		c.hangUp()
		if _, err := c.call(t.Context(), sandbox.Call{Method: "late"}); err != errCallerLeft || len(ids) != 2 {
			t.Errorf("a call after the result got %v, and the client saw %v", err, ids)
		}
	})
}

func TestARunIsRefusedIfNobodyWouldAnswerABinding(t *testing.T) {
	registered := map[string]string{"db": "https://app.test"}
	if err := checkBindingsAreAnswered([]string{"db.query"}, registered, false); err != nil {
		t.Error(err)
	}
	if err := checkBindingsAreAnswered([]string{"mail"}, registered, true); err != nil {
		t.Error(err)
	}
	if err := checkBindingsAreAnswered([]string{"db", "mail"}, registered, false); !errors.Is(err, sandbox.Invalid) {
		t.Errorf("got %v", err)
	}
}

func TestASlowCallerCannotKeepARunFromEndingAndLosesNoOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var ranFor time.Duration
		printForASecond := func(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			for i := range 100 {
				job.Print(ctx, sandbox.Output{Data: []byte{byte(i)}})
			}
			ranFor = time.Since(began)
			return sandbox.Result{}, nil
		}
		var got []byte
		result, _ := streaming(printForASecond, func(output sandbox.Output) error {
			time.Sleep(time.Minute)
			got = append(got, output.Data...)
			return nil
		})(t.Context(), isolates.Job{})
		if ranFor != time.Second || len(got) != 100 || !slices.IsSorted(got) || result.Truncated {
			t.Errorf("the run took %v, and the caller got %v", ranFor, got)
		}
	})
}

func TestARunIsCancelledWhenItsCallerLeaves(t *testing.T) {
	left := errors.New("left")
	waitForCancel := func(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
		job.Print(ctx, sandbox.Output{})
		<-ctx.Done()
		return sandbox.Result{}, context.Cause(ctx)
	}
	_, err := streaming(waitForCancel, func(sandbox.Output) error { return left })(t.Context(), isolates.Job{})
	if err != left {
		t.Errorf("the run ended with %v", err)
	}
}
