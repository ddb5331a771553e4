package main

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAQuantileIsOneOfTheTimesWhateverTheirOrder(t *testing.T) {
	times := timings{5, 1, 4, 2, 3}
	for q, want := range map[float64]float64{0: 1, 0.5: 3, 0.99: 4, 1: 5} {
		if got := times.quantile(q); got != want {
			t.Errorf("quantile %v: got %v, want %v", q, got, want)
		}
	}
}

func TestEachMakesEveryCallOnceAndStopsAtAFailure(t *testing.T) {
	var calls [100]atomic.Int32
	err := each(len(calls), 7, func(i int) error {
		calls[i].Add(1)
		return nil
	})
	for i := range calls {
		if n := calls[i].Load(); n != 1 || err != nil {
			t.Fatalf("call %d was made %d times (%v)", i, n, err)
		}
	}
	failure := errors.New("failed")
	made := 0
	err = each(100, 1, func(int) error {
		made++
		return failure
	})
	if !errors.Is(err, failure) || made != 1 {
		t.Errorf("got %v after %d calls", err, made)
	}
}

func TestPacedLeavesOutTheWarmUpAndCountsTheCallsThatAStallDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		durations := append(slices.Repeat([]time.Duration{9}, warmUp), 1, 90, 2)
		got, err := paced(3, func() error {
			time.Sleep(durations[0] * time.Millisecond)
			durations = durations[1:]
			return nil
		})
		if want := (timings{1, 90, 2, 70, 50, 30}); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v and %v, want %v", got, err, want)
		}
	})
}
