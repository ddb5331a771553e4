package rest

import (
	"errors"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestOnlyARequestThatDidNotRunIsToldToRetry(t *testing.T) {
	retryAfter := map[sandbox.Code]string{sandbox.Overloaded: "1", sandbox.Unavailable: "1", sandbox.OutcomeUnknown: ""}
	for code, want := range retryAfter {
		w := httptest.NewRecorder()
		WriteProblem(w, code.Errorf("no"))
		if got := w.Header().Get("Retry-After"); got != want {
			t.Errorf("%s has Retry-After %q, want %q", code, got, want)
		}
	}
}

func TestAnInternalErrorIsNotShownToTheClient(t *testing.T) {
	w := httptest.NewRecorder()
	WriteProblem(w, errors.New("/private/path"))
	if w.Code != 500 || strings.Contains(w.Body.String(), "private") {
		t.Errorf("got %d, %s", w.Code, w.Body)
	}
}

func TestAnAmbiguousURLIsRefused(t *testing.T) {
	for text, valid := range map[string]bool{
		"/v1/sandboxes/a%2Fb/":    true,
		"/v1/sandboxes/%2f":       true,
		"/v1/sandboxes//runs":     false,
		"/v1/sandboxes/../tokens": false,
		"/v1/sandboxes?label=%zz": false,
	} {
		u, _ := url.Parse(text)
		if err := checkURL(u); (err == nil) != valid {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
