// Package e2e holds the tests that start whole nodes inside the test's process, with real V8, Raft, QUIC and guests.
//
// Write a test here only for what a whole node alone can show. The tests in cmd/sandbar go one step further, and run
// the built programs.
package e2e
