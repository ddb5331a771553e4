package isolates

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func clockIn(zone, instant string) string {
	return fmt.Sprintf(`new Date(%q).toLocaleTimeString("en-GB", {timeZone: %q})`, instant, zone)
}

func TestTimeZonesHaveCurrentRules(t *testing.T) {
	n := newNotebook(t)
	for _, c := range [][3]string{
		{"America/Mexico_City", "2024-07-01T12:00Z", "06:00:00"}, // no summer time since 2022
		{"Asia/Almaty", "2024-07-01T12:00Z", "17:00:00"},         // an hour earlier since 2024
		{"America/Asuncion", "2025-07-01T12:00Z", "09:00:00"},    // no winter time since 2025
		{"America/Coyhaique", "2025-07-01T12:00Z", "09:00:00"},   // a zone since 2025
		{"America/Vancouver", "2027-01-01T12:00Z", "05:00:00"},   // no winter time since 2026
		{"Europe/Paris", "1900-01-01T12:00Z", "12:09:21"},
		{"Europe/Paris", "3000-07-01T12:00Z", "14:00:00"},
		{"Australia/Lord_Howe", "3000-01-01T12:00Z", "23:00:00"},
		{"Asia/Calcutta", "2024-07-01T12:00Z", "17:30:00"},
		{"PST", "2024-07-01T12:00Z", "05:00:00"},
	} {
		n.want(clockIn(c[0], c[1]), `"`+c[2]+`"`)
	}
	n.want(`["2024-01-01", "2024-07-01"].map((day) => new Date(day)
		.toLocaleString("en-IE", {timeZone: "Europe/Dublin", timeZoneName: "long"}).replace(/.*:00 /, ""))`,
		`["Greenwich Mean Time","Irish Standard Time"]`)
	n.want(`new Date("2027-01-01T12:00Z")
		.toLocaleTimeString("en-US", {timeZone: "America/Vancouver", timeZoneName: "short"}).slice(-3)`, `"PDT"`)
	n.want(
		`["Europe/Oslo", "America/Coyhaique", "PST"].map((zone) => Intl.supportedValuesOf("timeZone").includes(zone))`,
		`[true,true,false]`,
	)
}

// The zones have rules that are hard to describe, and the years are those on which all recent databases agree.
func TestTheClocksChangeWhenGosDo(t *testing.T) {
	n := newNotebook(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, zone := range strings.Fields(`America/New_York America/Santiago Europe/Dublin Asia/Jerusalem Africa/Cairo
		Africa/Casablanca Australia/Lord_Howe Pacific/Apia Pacific/Chatham`) {
		location, err := time.LoadLocation(zone)
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			day := time.Date(1980, 1, random.IntN(40*365), 0, 0, 0, 0, location)
			change, _ := day.ZoneBounds()
			for _, at := range []time.Time{day, change.Add(-time.Second), change} {
				n.want(clockIn(zone, at.UTC().Format(time.RFC3339)), at.Format(`"15:04:05"`))
			}
		}
	}
}
