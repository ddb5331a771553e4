package languages

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

const awk = "- name: awk\n  aliases: [gawk]\n  file: main.awk\n  needs: awk\n  run: |\n    awk -f $BUILD/main.awk\n"

func load(t *testing.T, text string) (Table, error) {
	file := filepath.Join(t.TempDir(), "languages.yaml")
	os.WriteFile(file, []byte(text), 0o600)
	return Load(file)
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	clean, _ := load(t, awk)
	want, err := clean.Find("GAWK")
	for _, text := range []string{"\ufeff" + strings.ReplaceAll("# Ours\n\n"+awk, "\n", "\r\n"),
		strings.Replace(awk, "name: awk", "name: AWK", 1), "---\n---\n" + awk} {
		table, failure := load(t, text)
		if got, _ := table.Find("awk"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v (%v, %v)", text, got, err, failure)
		}
	}
	table, _ := load(t, strings.Replace(awk, "name: awk", "name: rust", 1))
	if got, _ := table.Find("rust"); got.Needs != "awk" || len(table) != len(clean)-1 {
		t.Errorf("rust was not replaced: %+v", got)
	}
}

func TestAMistakeIsNamed(t *testing.T) {
	for text, cause := range map[string]string{
		awk + "  flags: x\n": "line 7: field flags", awk + awk: `"awk" is already`, "name: awk": "a list of languages",
		"- name: awk":                               "needs a file",
		strings.Replace(awk, "gawk", "py", 1):       "a name of python",
		strings.Replace(awk, "main.awk", "../x", 1): "needs a file", "- {}": "cannot name",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzEveryNameFindsItsOwnLanguage(f *testing.F) {
	own, _ := Load("")
	f.Add(awk)
	f.Add(string(programs))
	f.Fuzz(func(t *testing.T, text string) {
		table, _ := append(Table{}, own...).with([]byte(text))
		for _, l := range table {
			for _, name := range append([]string{l.Name}, l.Aliases...) {
				if found, err := table.Find(name); found.Name != l.Name || !filepath.IsLocal(found.File) {
					t.Errorf("%s found %+v (%v)", name, found, err)
				}
			}
		}
	})
}
