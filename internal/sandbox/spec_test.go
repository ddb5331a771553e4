package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
)

func TestMergeKeepsWhatIsNotGivenAndChangesNeitherSpec(t *testing.T) {
	base := Spec{Size: "m", Template: "app", TemplateVersion: 3, Env: map[string]string{"A": "1", "B": "1"}}
	merged := base.Merge(Spec{Region: "fra", Env: map[string]string{"B": "2"}})
	if merged.Size != "m" || merged.Region != "fra" || merged.TemplateVersion != 3 {
		t.Errorf("got %+v", merged)
	}
	if !maps.Equal(merged.Env, map[string]string{"A": "1", "B": "2"}) || base.Env["B"] != "1" {
		t.Errorf("the merged env is %v, and the original is %v", merged.Env, base.Env)
	}
	if version := base.Merge(Spec{Template: "other"}).TemplateVersion; version != 0 {
		t.Errorf("another template inherited version %d", version)
	}
}

func TestConflictNamesTheFieldAndIgnoresSpelling(t *testing.T) {
	existing := DefaultSpec().Merge(Spec{DeleteAt: "2030-01-01T12:00:00Z", Env: map[string]string{"A": "1"}})
	for _, c := range []struct {
		given Spec
		want  string
	}{
		{Spec{}, ""},
		{Spec{SleepAfter: "600s", DeleteAt: "2030-01-01T13:00:00+01:00", Network: &Network{}, Home: "disk"}, ""},
		{Spec{SleepAfter: Never}, "sleepAfter"},
		{Spec{Size: "xl"}, "size"},
		{Spec{Env: map[string]string{"B": "1"}}, "env"},
		{Spec{Network: &Network{Preset: Open}}, "network"},
	} {
		if got := existing.Conflict(c.given); got != c.want {
			t.Errorf("%+v conflicts in %q, want %q", c.given, got, c.want)
		}
	}
}

func TestAPatchCannotChangeFixedFieldsOrMakeAnInvalidSpec(t *testing.T) {
	for _, c := range []struct {
		set  Spec
		want error
	}{
		{Spec{Size: "l", Template: "base"}, nil},
		{Spec{Template: "docker"}, SpecConflict},
		{Spec{Jurisdiction: "eu"}, SpecConflict},
		{Spec{Home: "workspace"}, SpecConflict},
		{Spec{Tier: "isolate", Isolation: "hardware"}, Invalid},
		{Spec{SleepAfter: "-1s"}, Invalid},
		{Spec{DeleteAt: "tomorrow"}, Invalid},
		{Spec{Env: map[string]string{"A=B": "1"}}, Invalid},
		{Spec{Labels: map[string]string{"a": strings.Repeat("x", maxLabelBytes)}}, TooLarge},
	} {
		if _, err := (Patch{Set: c.set}).Apply(DefaultSpec()); !errors.Is(err, c.want) {
			t.Errorf("%.200v: got %v, want %v", fmt.Sprint(c.set), err, c.want)
		}
	}
}

func TestAPatchUnsetsKeysInACopy(t *testing.T) {
	spec := Spec{Env: map[string]string{"A": "1", "B": "1"}}
	next, err := Patch{UnsetEnv: []string{"A"}}.Apply(spec)
	if err != nil || !maps.Equal(next.Env, map[string]string{"B": "1"}) || len(spec.Env) != 2 {
		t.Errorf("got %v, %v; the original is %v", next.Env, err, spec.Env)
	}
}

func TestExtendingANetworkIsRepeatableAndNeverLiftsADenial(t *testing.T) {
	withKey := func(host string) Rule { return Rule{Host: host, Headers: map[string]string{"Key": "${secret:k}"}} }
	denied := Rule{Host: "denied.test", Action: "deny"}
	base := &Network{Preset: Balanced, Rules: []Rule{denied, {Host: "api.test"}}}
	before := base.Text()
	more := &Network{Rules: []Rule{{Host: "new.test"}, withKey("api.test"), withKey("denied.test")}}
	want := &Network{Preset: Balanced, Rules: []Rule{denied, withKey("api.test"), {Host: "new.test"}}}
	once := base.Extend(more)
	if twice := once.Extend(more); once.Text() != want.Text() || twice.Text() != want.Text() {
		t.Errorf("got %s and then %s, want %s", once.Text(), twice.Text(), want.Text())
	}
	if base.Text() != before {
		t.Error("the original network was changed")
	}
}
