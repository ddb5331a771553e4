package service

import (
	"regexp"
	"testing"
)

func TestEachStageAndNothingElseIsGivenTheCertificates(t *testing.T) {
	given := "\ufeff# FROM a\r\nARG V\r\nfrom \\\r\n# which\r\n\r\n  a AS b\r\nRUN psql -c 'SELECT 1 \\\r\n  FROM t'\r\n  FROM b"
	want := "# FROM a\nARG V\nfrom \\\n# which\n\n  a AS b\n+++RUN psql -c 'SELECT 1 \\\n  FROM t'\n  FROM b\n+++"
	if got := regexp.MustCompile(`ARG \w+=`+buildBundle+"\n").ReplaceAllString(withTrust(given), "+"); got != want {
		t.Errorf("%q", got)
	}
}
