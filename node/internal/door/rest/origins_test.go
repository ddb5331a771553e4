package rest

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
)

func TestOriginsAreReadAsBrowsersSendThem(t *testing.T) {
	got, err := ParseOrigins([]string{" HTTPS://App.test:443/", "", "http://localhost:3000", "*"})
	if want := (Origins{"https://app.test", "http://localhost:3000", "*"}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"app.test", "https://app.test/page", "https://*.app.test", "https://u@app.test"} {
		if _, err := ParseOrigins([]string{bad}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestOnlyAnAllowedOriginMayReadAnswers(t *testing.T) {
	handler := Origins{"https://a.test"}.Share(http.NotFoundHandler())
	for _, c := range []struct {
		method, origin, allowed string
		status                  int
	}{
		{"OPTIONS", "https://a.test", "https://a.test", 204},
		{"OPTIONS", "https://b.test", "", 403},
		{"GET", "https://a.test", "https://a.test", 404},
		{"GET", "https://b.test", "", 404},
	} {
		r := httptest.NewRequest(c.method, "/", nil)
		r.Header.Set("Origin", c.origin)
		r.Header.Set("Access-Control-Request-Method", "PUT")
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if w.Code != c.status || w.Header().Get("Access-Control-Allow-Origin") != c.allowed {
			t.Errorf("%+v gave %d, %v", c, w.Code, w.Header())
		}
	}
}
