package layout

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryTestThatTheManualCitesExists(t *testing.T) {
	defined, err := exec.Command(
		"grep",
		"-rh",
		"--include=*_test.go",
		"--exclude-dir=node_modules",
		"^func Test",
		"../..",
	).Output()
	pages, _ := filepath.Glob("../../docs/*/*.md")
	cited := 0
	for _, page := range pages {
		text, _ := os.ReadFile(page)
		for _, found := range regexp.MustCompile("`(Test\\w+)`").FindAllSubmatch(text, -1) {
			cited++
			if !strings.Contains(string(defined), "func "+string(found[1])+"(") {
				t.Errorf("%s cites %s", page, found[1])
			}
		}
	}
	if err != nil || cited == 0 {
		t.Errorf("%d were cited (%v)", cited, err)
	}
}
