package bucket

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
)

func TestWithoutKeysTheMachinesRoleIsUsed(t *testing.T) {
	roles := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(
			w,
			`{"AccessKeyId": "role", "SecretAccessKey": "s", "Token": "t", "Expiration": "2100-01-01T00:00:00Z"}`,
		)
	}))
	defer roles.Close()
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", t.TempDir()+"/none")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", roles.URL)
	if value, err := findCredentials().GetWithContext(nil); value.AccessKeyID != "role" {
		t.Error(value, err)
	}
}

func TestRemovingAPackThatIsGoneSucceeds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", strings.TrimPrefix(r.URL.Path, "/bucket/"))
	}))
	defer server.Close()
	client, _ := minio.New(server.Listener.Addr().String(), &minio.Options{Region: "any"})
	b := &Bucket{client: client, name: "bucket"}
	if err := b.remove(t.Context(), pack{key: "NoSuchKey"}); err != nil {
		t.Error(err)
	}
	if b.remove(t.Context(), pack{key: "NoSuchBucket"}) == nil {
		t.Error("a missing bucket was taken for a missing pack")
	}
}

func FuzzAPacksEntriesLieInsideIt(f *testing.F) {
	f.Add(append(append([]byte(packMagic), make([]byte, 32)...), 0, 0, 0, 9, 1), 1, int64(len(packMagic)+entryBytes+9))
	f.Add([]byte("sandbar bucket pack 2\n"), 0, int64(len(packMagic)))
	f.Fuzz(func(t *testing.T, data []byte, count int, size int64) {
		entries, err := parseEntries(pack{count: count, size: size}, data)
		if err == nil && string(data[:len(packMagic)]) != packMagic {
			t.Error("another format was read")
		}
		for _, e := range entries {
			if e.offset < int64(len(data)) || e.offset+e.length > size {
				t.Errorf("%+v lies outside a pack of %d bytes", e, size)
			}
		}
	})
}
