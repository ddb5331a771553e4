//go:build !rogchap

package isolates

import "testing"

func TestMexicoCityHasNoSummerTime(t *testing.T) {
	const noon = `new Date("2024-07-01T12:00Z").toLocaleTimeString("en-GB", {timeZone: "America/Mexico_City"})`
	newNotebook(t).want(noon, `"06:00:00"`)
}
