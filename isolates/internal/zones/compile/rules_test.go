package main

import (
	"slices"
	"testing"
	"time"
)

func TestSummerCarriesTheSavingEvenWhereTheDatabaseFlagsWinter(t *testing.T) {
	const hour = 3600
	for zone, c := range map[string]struct {
		flagged     []bool
		wantSavings []int
	}{
		"London": {[]bool{false, true, false, true, false}, []int{0, hour, 0, hour, 0}},
		// Ireland made UTC+1 its standard time in the second period, and has flagged its winters since.
		"Ireland": {[]bool{false, false, true, false, true}, []int{0, 0, 0, hour, 0}},
	} {
		periods := []period{{offset: 0}, {offset: hour}, {offset: 0}, {offset: hour}, {offset: 0}}
		markSummerTime(periods, c.flagged)
		var savings []int
		for _, p := range periods {
			savings = append(savings, p.saving)
		}
		if !slices.Equal(savings, c.wantSavings) {
			t.Errorf("%s has the savings %v", zone, savings)
		}
	}
}

func TestAZoneThatNeverChangesHasOnePeriod(t *testing.T) {
	if got := periodsOf(time.FixedZone("", 19800)); len(got) != 1 || got[0].offset != 19800 || got[0].saving != 0 {
		t.Errorf("got %+v", got)
	}
}
