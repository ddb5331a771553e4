package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func newDev(t *testing.T, dir string, nodes int) *dev {
	t.Setenv("SANDBAR_TOKEN", "")
	t.Setenv("SANDBAR_SECRETS_KEY", "")
	d := &dev{nodes: nodes}
	d.DataDir = dir
	return d
}

func TestADevClusterKeepsItsSecretsWithItsData(t *testing.T) {
	dir := t.TempDir()
	first, second := newDev(t, dir, 1), newDev(t, dir, 1)
	for _, d := range []*dev{first, second} {
		if err := d.prepare(false); err != nil {
			t.Fatal(err)
		}
	}
	if first.AdminToken == "" || second.AdminToken != first.AdminToken || second.SecretsKey != first.SecretsKey {
		t.Errorf("the token was %q and is now %q, or the key changed", first.AdminToken, second.AdminToken)
	}
	if info, err := os.Stat(filepath.Join(dir, "admin-token")); err != nil || info.Mode() != 0o600 {
		t.Errorf("the token's file: got %v and %v, want mode 0600", info, err)
	}
}

func TestATokenFromTheEnvironmentIsNotShown(t *testing.T) {
	d := newDev(t, t.TempDir(), 1)
	t.Setenv("SANDBAR_TOKEN", " mine\n")
	if err := d.prepare(false); err != nil || d.AdminToken != "mine" || d.shownToken != "$SANDBAR_TOKEN" {
		t.Errorf("got the token %q, shown as %q, and %v", d.AdminToken, d.shownToken, err)
	}
}

func TestADevClusterNeverShrinks(t *testing.T) {
	dir := t.TempDir()
	os.MkdirAll(filepath.Join(dir, "dev-3", "raft"), 0o700)
	byDefault := newDev(t, dir, 1)
	if err := byDefault.prepare(false); err != nil || byDefault.nodes != 3 {
		t.Errorf("without --nodes: got %d nodes and %v, want 3", byDefault.nodes, err)
	}
	if err := newDev(t, dir, 2).prepare(true); err == nil || !strings.Contains(err.Error(), "a cluster of 3 nodes") {
		t.Errorf("with --nodes 2: got %v", err)
	}
}

func TestEachDevNodeGetsValidFlagsAndOnlyTheFirstBootstraps(t *testing.T) {
	d := &dev{dir: t.TempDir(), nodes: 3}
	cmd := &cobra.Command{}
	d.add(cmd.Flags(), "warn", "text")
	if err := cmd.ParseFlags([]string{"--listen=127.0.0.1:0", "--warm-vms=7", "--allow-origin=a,b"}); err != nil {
		t.Fatal(err)
	}
	nodes, err := d.plan(cmd)
	if err != nil || len(nodes) != 3 {
		t.Fatal(nodes, err)
	}
	for i, jurisdiction := range []string{"us", "eu", "ap"} {
		var got nodeFlags
		flags := pflag.NewFlagSet("node", pflag.ContinueOnError)
		got.addProduction(flags)
		if err := flags.Parse(nodes[i].args); err != nil {
			t.Fatal(err)
		}
		if got.Bootstrap != (i == 0) || got.Jurisdiction != jurisdiction || len(got.Join) != 3 {
			t.Errorf("node %d does not form the cluster: %q", i, nodes[i].args)
		}
		if got.WarmVMs != 7 || len(got.AllowOrigins) != 2 || "http://"+got.Listen != nodes[i].url {
			t.Errorf("node %d lacks the user's flags or its own port: %q", i, nodes[i].args)
		}
	}
}
