package jsonlimit

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestValuesAreCountedWhereverTheyAreButNotInStrings(t *testing.T) {
	many := strings.Repeat("0,", MaxValues)
	for text, allowed := range map[string]bool{
		`{"a": [` + many + `0]}`:                      false,
		strings.Repeat("[", MaxValues+1):              false,
		`{"a": "\\", "b": [` + many + `0]}`:           false,
		`{"a": "\"` + many + `"}`:                     true,
		`{"a": {"input": [` + many + `0]}}`:           false,
		`{"a": "input", "b": [` + many + `0]}`:        false,
		`{"a": 1, "input" : [` + many + `0], "b": 2}`: true,
	} {
		if err := Check(Without("input", []byte(text))); (err == nil) != allowed {
			t.Errorf("%.30s: %v", text, err)
		}
	}
}

func FuzzWithoutChangesOnlyItsField(f *testing.F) {
	f.Add(`{"a": "input", "input": {"input": ["}", ","]}, "b": "\\"}`)
	f.Fuzz(func(t *testing.T, text string) {
		var before, after map[string]json.RawMessage
		rest := Without("input", []byte(text))
		if json.Unmarshal([]byte(text), &before) != nil {
			return
		}
		if err := json.Unmarshal(rest, &after); err != nil || len(after) != len(before) {
			t.Fatalf("%s: %v", rest, err)
		}
		for key, value := range before {
			if key != "input" && string(after[key]) != string(value) {
				t.Errorf("%s changed to %s", key, after[key])
			}
		}
	})
}
