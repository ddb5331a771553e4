package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

func atTop(path string) string {
	full, _ := filepath.Abs("../../" + path)
	return full
}

// checked runs what would start a node, with a sandbar that only checks its settings.
func (u *user) checked(command []string, env map[string]string, pattern string) {
	u.t.Helper()
	os.Mkdir(u.home+"/checking", 0o755)
	os.WriteFile(
		u.home+"/checking/sandbar",
		[]byte("#!/bin/sh\n[ $1 = node ] && shift && exec "+bin+"/sandbar config check \"$@\"\n"),
		0o755,
	)
	other := &user{u.t, u.home, []string{"PATH=" + u.home + "/checking:/bin", "SANDBAR_DATA=data"}}
	for name, value := range env {
		other.env = append(other.env, name+"="+strings.ReplaceAll(value, "/etc/sandbar", u.home))
	}
	line := ""
	for _, word := range command {
		line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	other.sh(line, 0, pattern+".*The settings are valid")
}

func (u *user) withKeys() *user {
	u.sh("for name in token cluster-key secrets-key; do sandbar keygen >$name; done", 0, "")
	return u
}

func (u *user) output(script string) []byte {
	u.t.Helper()
	cmd := u.shell(script)
	cmd.Stderr = u.t.Output()
	out, err := cmd.Output()
	if err != nil {
		u.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return out
}

func TestTheUnitAndThePackagesSettingsAreAccepted(t *testing.T) {
	t.Parallel()
	u := newUser(t).withKeys()
	verify := "sed 's|/usr/bin/sandbar|" + bin + "/sandbar|' " + atTop("deploy/systemd/sandbar.service") +
		" >sandbar.service; systemd-analyze verify --man=no ./sandbar.service"
	u.sh(
		verify+"; systemd-analyze security --offline=true --threshold=45 ./sandbar.service | tail -1",
		0,
		`^\S+ Overall exposure`,
	)
	u.sh("mkdir sandbar.service.d; cp "+atTop("deploy/systemd/root.conf")+" sandbar.service.d; "+verify, 0, "^$")
	u.sh(
		"sed -E 's/^# ([a-z-]+: )/\\1/' "+atTop(
			"deploy/package/config.yaml",
		)+" >config.yaml; sandbar config check --config config.yaml --data d",
		0,
		`join +file .*data +flag +d\n.*valid`,
	)
}

func TestANodeStartsFromAFileAsWindowsSavesIt(t *testing.T) {
	t.Parallel()
	u := newUser(t).withKeys()
	authority, _ := keys.New().Authority("test")
	certify(u.home, "api", authority, "api.test")
	certify(u.home, "previews", authority, "*.previews.test")
	os.WriteFile(u.home+"/dns-hook", nil, 0o755)
	for _, name := range []string{"configuration-file", "tls-files", "tls-acme", "tls-wildcard", "monitoring-traces"} {
		text := "\ufeff" + strings.ReplaceAll(example(t, name), "\n", "\r\n\r\n")
		os.WriteFile(u.home+"/"+name+".yaml", []byte(text), 0o600)
		u.sh(
			"SANDBAR_NAME=n sandbar config check --region r --data d --token-file token --config ./"+name+".yaml",
			0,
			"name +environment.*valid",
		)
	}
	background(t, u.shell("SANDBAR_CONFIG=configuration-file.yaml SANDBAR_REGION=iad exec sandbar node --data d "+
		"--listen 127.0.0.1:0 --vm-driver none")).says(t, `"msg":"the node is ready","name":"fra-1"`)
	u.sh(
		"echo 'replace-after: 300\nregoin: x' >bad.yaml; sandbar node --config bad.yaml",
		2,
		`bad.yaml:1: replace-after: 300 has no unit.*bad.yaml:2: regoin is not a setting; did you mean region`,
	)
	u.sh(
		`printf 'listen: ""\nbootstrap: ""\negress-proxy: http://hush@proxy.test:3128' >odd.yaml; check="sandbar config check --config odd.yaml --name n --region r --data d --token-file token"
		$check | grep -cE 'hush|listen|bootstrap' || $check --jurisdiction none`,
		2,
		`^0\n.*cannot be "none"`,
	)
	u.sh("sandbar node --name n", 2, "needs --region, or SANDBAR_REGION.*needs --data")
	u.sh("sandbar dev --listen :0", 2, "--insecure-http")
}

func TestCloudInitComposeKubernetesAndFlyGiveValidSettings(t *testing.T) {
	t.Parallel()
	u := newUser(t).withKeys()
	key := mesh.NewKey().Text()
	python := "PYTHONPATH=" + rig.Debian(t, "usr/lib/python3/dist-packages") + " " + rig.Debian(t, "usr/bin/python3.11")
	u.sh(
		python+` -c 'import sys, yaml; from cloudinit.config import schema; `+
			`schema.validate_cloudconfig_schema(yaml.safe_load(open(sys.argv[1])), schema.get_schema(), `+
			`strict=True); import jsonschema' `+atTop(
			"deploy/cloud-init.yaml",
		),
		0,
		"^$",
	)
	var cloud struct {
		Files []struct{ Content string } `yaml:"write_files"`
	}
	yaml.Unmarshal(u.output("cat "+atTop("deploy/cloud-init.yaml")), &cloud)
	os.WriteFile(u.home+"/config.yaml", []byte(cloud.Files[0].Content), 0o600)
	u.sh("sandbar config check --config config.yaml --data d", 0, "acme-domain.*valid")

	var compose struct {
		Services map[string]struct{ Environment map[string]string }
	}
	json.Unmarshal(
		u.output(
			"VERSION=1 SANDBAR_TOKEN=t SANDBAR_CLUSTER_KEY="+key+" "+atTop(
				"bin/tools/bin/docker-compose",
			)+" --file "+atTop(
				"deploy/compose.yaml",
			)+" config --format json",
		),
		&compose,
	)
	for _, name := range regions {
		u.checked([]string{"sandbar", "node"}, compose.Services[name].Environment, "advertise +environment +"+name)
	}

	env := map[string]string{"SANDBAR_NAME": "sandbar-0"}
	command := []string(nil)
	for in := yaml.NewDecoder(bytes.NewReader(u.output(atTop("bin/tools/bin/kustomize") + " build " +
		atTop("deploy/kubernetes")))); ; {
		var object struct {
			Data map[string]string
			Spec struct {
				Template struct {
					Spec struct {
						Containers []struct {
							Command []string
							Env     []struct{ Name, Value string }
						}
					}
				}
			}
		}
		if in.Decode(&object) != nil {
			break
		}
		maps.Copy(env, object.Data)
		for _, c := range object.Spec.Template.Spec.Containers {
			command = c.Command
			env[c.Env[1].Name] = strings.ReplaceAll(c.Env[1].Value, "$(SANDBAR_NAME)", "sandbar-0")
		}
	}
	u.checked(
		command,
		env,
		`sandbar-0.sandbar-peers:7071.*bootstrap +environment +true.*insecure-http +environment +true`,
	)

	var fly struct {
		Env          map[string]string
		Experimental struct{ Entrypoint, Cmd []string }
	}
	if _, err := toml.DecodeFile(atTop("deploy/fly.toml"), &fly); err != nil {
		t.Fatal(err)
	}
	maps.Copy(
		fly.Env,
		map[string]string{
			"SANDBAR_TOKEN":       "t",
			"SANDBAR_CLUSTER_KEY": key,
			"FLY_APP_NAME":        "app",
			"FLY_MACHINE_ID":      "e1",
			"FLY_PRIVATE_IP":      "fdaa::2",
			"PRIMARY_REGION":      "fra",
		},
	)
	for region, founds := range map[string]string{"fra": "true", "sin": "false"} {
		fly.Env["FLY_REGION"] = region
		u.checked(
			append(fly.Experimental.Entrypoint, fly.Experimental.Cmd...),
			fly.Env,
			region+`-e1.*\[fdaa::2\]:7071.*bootstrap +flag +`+founds,
		)
	}
}

func TestTheAlertsAndTheDashboardUseMetricsThatExist(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	promtool := rig.Debian(t, "usr/bin/promtool")
	authority, _ := keys.New().Authority("test")
	certify(u.home, "api", authority, "127.0.0.1")
	address, _ := lab.FreeAddress()
	u.env = append(
		u.env,
		"SANDBAR_TOKEN=t",
		"SANDBAR_URL=https://"+address,
		"SSL_CERT_FILE=ca.pem",
		"CURL_CA_BUNDLE=ca.pem",
	)
	background(
		t,
		u.shell(
			"exec sandbar node --name n --region r --data d --bootstrap --vm-driver none --tls-cert api.crt "+
				"--tls-key api.key --listen "+address,
		),
	).says(
		t,
		"the node is ready",
	)
	u.sh(
		`sandbar run a 'await fetch("https://denied.test").catch(() => 1); var v = 1'; `+
			`curl --silent $SANDBAR_URL/metrics >metrics`,
		0,
		"",
	)
	exposed := string(u.output("cat metrics"))

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal(u.output("cat "+atTop("deploy/monitoring/grafana.json")), &dashboard); err != nil ||
		len(dashboard.Panels) < 10 {
		t.Fatal(err)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf(
				"  - {record: panel_%d_%d, expr: %q}\n",
				i,
				j,
				strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"),
			)
		}
	}
	os.WriteFile(u.home+"/dashboard.yaml", []byte(rules), 0o600)
	u.save("monitoring-prometheus", "prometheus.yaml")
	u.sh(
		promtool+" check config --syntax-only prometheus.yaml; "+promtool+" check rules dashboard.yaml "+atTop(
			"deploy/monitoring/alerts.yaml",
		)+"; "+promtool+" test rules "+atTop(
			"cmd/sandbar/testdata/alerts.yaml",
		),
		0,
		"(SUCCESS.*){4}",
	)

	names := regexp.MustCompile(`\b(sandbar|process)_[a-z_]+`)
	for _, name := range names.FindAllString(string(u.output("cat "+atTop("deploy/monitoring/*"))), -1) {
		if !regexp.MustCompile(`\n` + name + `[ {]`).MatchString(exposed) {
			t.Errorf("there is no metric %s", name)
		}
	}
	manual := string(u.output("cat " + atTop("docs/reference/metrics.md")))
	for _, found := range regexp.MustCompile(`# TYPE (sandbar_\w+)`).FindAllStringSubmatch(exposed, -1) {
		if !strings.Contains(manual, "`"+found[1]) {
			t.Errorf("the manual lacks %s", found[1])
		}
	}
}
