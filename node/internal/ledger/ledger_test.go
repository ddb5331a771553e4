package ledger

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestAnOutcomeIsAnErrorsPublicCode(t *testing.T) {
	for want, err := range map[string]error{
		"ok":                      nil,
		sandbox.RunCancelled:      fmt.Errorf("reading: %w", context.Canceled),
		string(sandbox.Forbidden): sandbox.Forbidden.Errorf("no"),
		string(sandbox.Internal):  errors.New("a private detail"),
	} {
		if got := Outcome(err); got != want {
			t.Errorf("%v gave %q, want %q", err, got, want)
		}
	}
}

func limitedQuotas() *Quotas {
	var limits placement.Policy
	limits.RequestsPerSecond = 4
	limits.CPUMsPerMinute = 600
	return NewQuotas(func(string) placement.Policy { return limits })
}

func TestANamespaceMayBurstOneSecondsWorthOfRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := limitedQuotas()
		admitted := func(namespace string) (n int) {
			for n < 100 && q.AdmitRequest(namespace) == nil {
				n++
			}
			return n
		}
		got := []int{admitted("a"), admitted("b")}
		time.Sleep(time.Second / 2)
		got = append(got, admitted("a"))
		time.Sleep(time.Hour)
		got = append(got, admitted("a"))
		if fmt.Sprint(got) != "[4 4 2 4]" {
			t.Errorf("admitted %v", got)
		}
	})
}

func TestWorkIsRefusedUntilItsProcessorTimeIsPaidBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := limitedQuotas()
		q.spendCPU("a", 1500)
		if !q.Overdrawn("a") {
			t.Error("2.5 minutes' worth is not overdrawn")
		}
		time.Sleep(89 * time.Second)
		if err := q.AdmitWork("a"); !errors.Is(err, sandbox.Overloaded) || q.Overdrawn("a") {
			t.Errorf("after 89 s: %v, overdrawn %v", err, q.Overdrawn("a"))
		}
		time.Sleep(2 * time.Second)
		if err := q.AdmitWork("a"); err != nil {
			t.Errorf("after 91 s: %v", err)
		}
	})
}
