package rig

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

// The tests form three suites, and each contains the one before it:
//
//   - The quick suite is "go test -short". It starts no whole node and no guest.
//   - The standard suite is "go test", which "make test" and CI run.
//   - The full suite is "go test" with TEST_FULL=1, which "make test-full" runs.

// Full reports whether the full suite is running.
func Full() bool { return os.Getenv("TEST_FULL") != "" }

// OnlyInFullSuite skips a test that is too slow for the standard suite. The reason says what makes it slow.
func OnlyInFullSuite(t testing.TB, reason string) {
	t.Helper()
	if !Full() {
		t.Skipf(`left to "make test-full": %s`, reason)
	}
}

// NotInQuickSuite skips a test under -short. The reason says what makes it slow.
func NotInQuickSuite(t testing.TB, reason string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("left out by -short: %s", reason)
	}
}

// ExitInQuickSuite is for the TestMain of a package in which every test starts whole nodes.
func ExitInQuickSuite() {
	flag.Parse()
	if testing.Short() {
		fmt.Println("left out by -short: these tests start whole nodes")
		os.Exit(0)
	}
}
