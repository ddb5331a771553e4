package kit

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const clean = `name: web
size: s
env:
  VERSION: 1.10
  DEBUG: no
network:
  preset: balanced
  rules:
    - host: api.example.com
      ports: 443
      headers:
        Authorization: Bearer ${secret:api}
files:
  - path: run
    mode: 0755
    content: |
      #!/bin/sh
      echo hello
setup:
  - npm ci
  - run: apt-get update
    user: root
    timeout: 90s
`

// load writes files, given as name and text, and returns what the first comes to.
func load(t *testing.T, files ...string) string {
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		os.MkdirAll(filepath.Dir(files[i]), 0o755)
		os.WriteFile(files[i], []byte(files[i+1]), 0o644)
	}
	set, err := Load(files[:1])
	if err != nil {
		return err.Error()
	}
	text, _ := json.Marshal(set)
	return string(text)
}

func TestAKitAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	want := load(t, "kit.yaml", clean)
	for _, part := range []string{`"VERSION":"1.10"`, `"DEBUG":"no"`, `"ports":[443]`, `"mode":"0755"`,
		`"#!/bin/sh\necho hello\n"`, `"command":"npm ci"`, `"timeoutMs":90000`, `"size":"s"`} {
		if !strings.Contains(want, part) {
			t.Errorf("%s lacks %s", want, part)
		}
	}
	for name, text := range map[string]string{
		"a BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":         "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"comments": "\ufeff# Ours\r\n\r\n---\r\n" +
			strings.ReplaceAll(clean, "env:\n", "\nenv: # some\n  # more\n") + "\n\n---\n",
		"capitals": strings.NewReplacer("setup:", "Setup:", "preset: balanced", "PRESET: Balanced", "size: s",
			"Size: S").Replace(clean),
		"no last line": strings.TrimSpace(clean),
	} {
		if got := load(t, "kit.yaml", text); got != want {
			t.Errorf("with %s: %s", name, got)
		}
	}
}

func TestAFaultIsNamedWithItsFileAndLine(t *testing.T) {
	bomb := "setup:\n  - &a {run: x, env: {a: b}}\n" + strings.Repeat("  - *a\n", maxNodes/3)
	for text, cause := range map[string]string{
		strings.Replace(clean, "headers:", "header:",
			1): `kit.yaml: line 11: rules has the unknown key "header"; it takes host, `,
		"\ufeff# a\r\n\r\nsteps: []\r\n":   `line 3: the kit has the unknown key "steps"`,
		"env: {A: b}\nENV: {}":             `line 2: the kit has the key "env" twice`,
		"setup:\n  - echo a: b":            `line 2: setup has the unknown key "echo a"`,
		"env:\n  A: [b]":                   "line 2: A takes one value",
		"network: {rules: {ports: https}}": `ports is "https"`,
		"name: a\n---\nname: b":            "a second document",
		"env:\n\tA: b": "line 2: found character that cannot start any token; " +
			"indent with spaces",
		"# nothing\n":                              "is empty",
		"env: {KEY: '${secret:api}'}":              "put that in a network rule",
		"files: {path: a, mode: rwx}":              "in octal",
		"files: {path: a, from: ../../etc/passwd}": "in or below the kit's directory",
		"setup: {run: a, timeout: 5}":              "such as 90s",
		"include: kit.yaml":                        "includes itself",
		"include: none.yaml":                       "none.yaml",
		bomb:                                       "more than 100000 values",
	} {
		if got := load(t, "kit.yaml", text); !strings.Contains(got, cause) {
			t.Errorf("%.80q: %.300s, want %s", text, got, cause)
		}
	}
}

func TestIncludedKitsComeFirstAndOnce(t *testing.T) {
	got := load(
		t,
		"top.yaml",
		"include: [kits/a.yaml, kits/b.yaml]\nsize: m",
		"kits/a.yaml",
		"include: common.yml\nsize: s\ntemplate: docker",
		"kits/b.yaml",
		"include: ./common.yml",
		"kits/common.yml",
		"files: {path: f, from: data}",
		"kits/data",
		"\xff\r\n",
	)
	want := `{"Kits":[{"name":"common","files":[{"path":"f","contentBase64":"/w0K"}]},{"name":"a"},{"name":"b"},` +
		`{"name":"top"}],"Spec":{"template":"docker","size":"m"}}`
	if got != want {
		t.Error(got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add("setup: &a [*a]\nenv: {? [a] : b}")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := parse(strings.NewReader(text)); err != nil && err.Error() == "" {
			t.Fatal("a refusal names no cause")
		}
	})
}
