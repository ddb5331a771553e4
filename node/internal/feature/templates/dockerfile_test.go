package templates

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func marked(text string) string {
	changed, _ := forBuildah(text)
	return regexp.MustCompile(`ARG \w+=`+buildBundle+"\n").ReplaceAllString(changed, "+")
}

func TestEachStageAndNothingElseIsGivenTheCertificates(t *testing.T) {
	for _, want := range []string{
		"# FROM a\nARG V\nfrom \\\n# which\n\n  a AS b\n+++RUN psql -c 'SELECT 1 \\\n  FROM t'\n  FROM b\n+++",
		"RUN python3 <<'A' && \\\n  psql <<-B\nfrom os import path\nA\nFROM t\nCOPY --link a b\n\tB\nRUN echo " +
			"$((1<<2))\nFROM b\n+++",
	} {
		given := "\ufeff" + strings.TrimSpace(strings.NewReplacer("+", "", "\n", "\r\n").Replace(want))
		if got := marked(given); got != want {
			t.Errorf("%q", got)
		}
	}
	if got := marked(
		"copy --from=a --link=true --chown=1 a b\nADD --link a --link b",
	); got != "copy --from=a --chown=1 a b\nADD a --link b\n" {
		t.Errorf("%q", got)
	}
}

func TestEachImageThatADockerfileUsesIsFoundAndNoStage(t *testing.T) {
	_, instructions := forBuildah(`ARG HOST="a.test" TAG=1
		ARG NAME=$HOST/app
		from --platform=$BUILDPLATFORM \
			${NAME}:${TAG} AS Build
		ARG TAG=3
		RUN --mount=type=bind,from=tools:${NONE:-2},target=/t cp --from=nothing <<END
FROM inside
END
		FROM scratch
		COPY --from=build a b
		COPY --from=0 a b
		COPY --link --from=$HOST/files a b`)
	want := []string{"a.test/app:given", "tools:2", "a.test/files"}
	if got := imagesOf(instructions, map[string]string{"TAG": "given"}); !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}

func FuzzADockerfileOnlyGainsTheCertificates(f *testing.F) {
	f.Add("FROM a \\\n AS b\r\nRUN <<-'A' <<B\nFROM c\nA\nB\n# d")
	f.Fuzz(func(t *testing.T, text string) {
		changed, instructions := forBuildah(text)
		if images := imagesOf(instructions, nil); slices.Contains(images, "") {
			t.Errorf("%q", images)
		}
		got := strings.Fields(regexp.MustCompile(`ARG \w+=`+buildBundle).ReplaceAllString(changed, ""))
		if want := strings.Fields(
			strings.TrimPrefix(text, "\ufeff"),
		); !slices.Equal(got, want) && !strings.Contains(strings.ToLower(text), "--link") &&
			!strings.Contains(text, buildBundle) {
			t.Errorf("%q", got)
		}
	})
}
