package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/spf13/pflag"
)

func sample() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, name := range []string{File, "region", "name", "data", "token-file"} {
		flags.String(name, "", "")
	}
	flags.StringSlice("join", nil, "")
	flags.Bool("bootstrap", false, "")
	flags.Int("warm-vms", 2, "")
	flags.Var(Duration{new(time.Duration)}, "replace-after", "")
	flags.Var(YAML{new(string)}, "rules", "")
	Paths(flags, "data", "token-file")
	return flags
}

func load(t *testing.T, text string, args ...string) (string, error) {
	t.Chdir(t.TempDir())
	os.Mkdir("etc", 0o700)
	os.WriteFile("etc/c.yaml", []byte(text), 0o600)
	os.WriteFile("etc/token", []byte("\ufefffiled\r\n\r\n"), 0o600)
	flags := sample()
	if err := flags.Parse(append(args, "--config=etc/c.yaml")); err != nil {
		return "", err
	}
	sources, err := Load(flags)
	if err != nil {
		return "", err
	}
	secret, err := Secret(flags, sources, "token")
	flags.VisitAll(func(f *pflag.Flag) {
		if sources[f.Name] != Default && f.Name != File {
			secret += fmt.Sprintf(" %s=%s(%v)", f.Name, f.Value, sources[f.Name])
		}
	})
	return secret, err
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	clean := "region: no\njoin:\n  - a:1\n  - b:2\nbootstrap: true\nreplace-after: 90s\ndata: d\ntoken-file: " +
		"token\nname:\n"
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for _, text := range []string{
		clean, wide, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"---\n# a note\n" + strings.TrimSpace(clean),
		"Region: no\nJOIN: a:1,b:2\nBootstrap: Yes\nreplace_after: 90S\ndata: ./d\ntoken-file: token",
	} {
		const want = "filed bootstrap=true(file) data=etc/d(file) join=[a:1,b:2](file) region=no(file) " +
			"replace-after=1m30s(file) token-file=etc/token(file)"
		if got, err := load(t, text); got != want {
			t.Errorf("%q: %s, %v", text, got, err)
		}
	}
}

func TestAFlagWinsOverTheEnvironmentAndThatOverTheFile(t *testing.T) {
	const file = "name: filed\nregion: filed\ndata: /filed\njoin: [filed]\ntoken-file: token"
	for name, value := range map[string]string{"NAME": "env", "REGION": "env", "JOIN": "env", "TOKEN": "env"} {
		t.Setenv("SANDBAR_"+name, value)
	}
	got, err := load(t, file, "--name=flag")
	if want := "env data=/filed(file) join=[env](environment) name=flag(flag) region=env(environment) " +
		"token-file=etc/token(file)"; got != want {
		t.Error(got, err)
	}
	if got, err := load(t, file, "--token-file=etc/token"); !strings.HasPrefix(got, "filed ") {
		t.Error(got, err)
	}
	t.Setenv("SANDBAR_TOKEN_FILE", "etc/token")
	if _, err := load(t, file); !strings.Contains(fmt.Sprint(err), "both SANDBAR_TOKEN and") {
		t.Error(err)
	}
}

func TestMistakesAreNamedWithTheRemedy(t *testing.T) {
	for text, want := range map[string]string{
		"name: a\nregoin: b":         "c.yaml:2: regoin is not a setting; did you mean region?",
		"colour: b":                  "sandbar config reference",
		"token: hush":                "name that with token-file",
		"replace-after: 300":         "replace-after: 300 has no unit; write 300s",
		"replace-after: -1s":         "no duration",
		"warm-vms: many":             `warm-vms is "many"; give a plain number`,
		"bootstrap: perhaps":         "use true or false",
		"name: a\nName: b":           "also on line 1",
		"name: [a]":                  "takes a plain value",
		"- name":                     "one list of settings",
		"name: a\n---\nname: b":      "one list of settings",
		"name: 'a":                   "c.yaml: yaml:",
		"config: other.yaml":         "not a setting",
		"token-file: none":           "--token-file: open etc/none",
		"token-file: /dev/null":      "is empty",
		"token-file: /dev/zero":      "over the limit",
		strings.Repeat("#", 1<<20+1): "over the limit",
	} {
		if _, err := load(t, text); !strings.Contains(fmt.Sprint(err), want) ||
			strings.Contains(fmt.Sprint(err), "hush") {
			t.Errorf("%.40q: %v", text, err)
		}
	}
}

func FuzzAFileSetsOnlyWhatItIsSaidTo(f *testing.F) {
	f.Add([]byte("name: a\njoin: [a, b]\nrules: [{a: &x b, c: *x}]\nreplace-after: 1s\n? [k]\n: v"))
	f.Fuzz(func(t *testing.T, data []byte) {
		flags := sample()
		sources := Sources{"name": OnCommandLine}
		parse(flags, filepath.Join("etc", "c.yaml"), data, sources)
		flags.VisitAll(func(f *pflag.Flag) {
			if sources[f.Name] != InFile && f.Value.String() != f.DefValue {
				t.Errorf("%s is %s", f.Name, f.Value)
			}
		})
	})
}
