package main

import (
	"encoding/json"
	"os"
	"testing"
)

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func parseSchema(t *testing.T, text string) (s schema) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestADocumentAlwaysGivesTheSameSortedPage(t *testing.T) {
	openAPI := readFile(t, "testdata/openapi.json")
	want := introduction + string(readFile(t, "testdata/page.txt"))
	// Go visits a map in a new order each time, so a missing sort would show within a few rounds.
	for range 20 {
		got, err := render(openAPI)
		if err != nil || string(got) != want {
			t.Fatalf("got %v and this page:\n%s\nwant:\n%s", err, got, want)
		}
	}
}

func TestAMalformedDocumentIsRefused(t *testing.T) {
	if page, err := render([]byte(`{"paths": []}`)); err == nil {
		t.Errorf("got no error, and this page:\n%s", page)
	}
}

func TestTypesAreNamedInWords(t *testing.T) {
	for text, want := range map[string]string{
		`{}`:                                     "any JSON",
		`{"type": "integer", "format": "int64"}`: "integer",
		`{"type": ["integer", "null"]}`:          "integer or null",
		`{"type": "string", "format": "date-time"}`:                      "time",
		`{"type": "string", "contentEncoding": "base64"}`:                "base64 string",
		`{"type": ["array", "null"], "items": {"$ref": "#/a/FileInfo"}}`: "list of [FileInfo](#fileinfo)",
		`{"type": "object", "additionalProperties": {"type": "string"}}`: "map of string",
		`{"type": "object", "additionalProperties": false}`:              "object",
	} {
		if got := parseSchema(t, text).typeName(); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestConstraintsBecomeSentences(t *testing.T) {
	for text, want := range map[string]string{
		`{"type": "string"}`:                  "",
		`{"minimum": 0}`:                      "The value is at least 0.",
		`{"minimum": 1, "maximum": 86400000}`: "The value is from 1 to 86400000.",
		`{"maxProperties": 256}`:              "The number of entries is at most 256.",
		`{"maximum": 9, "default": 5}`:        "The value is at most 9. The default is `5`.",
		`{"enum": ["a", "b"]}`:                "The values are `a`, `b`.",
		`{"items": {"maxLength": 3}}`:         "For each item: The length is at most 3.",
		`{"minItems": 1, "items": {}}`:        "The number of items is at least 1.",
	} {
		if got := parseSchema(t, text).constraints(); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
