package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

// TestTheConsole runs the browser's tests. With SCREENSHOTS, they save every page in that directory.
func TestTheConsole(t *testing.T) {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf(`%v; "make test" installs it`, err)
	}
	u := newUser(t).withImages()
	page, _ := lab.FreeAddress()
	s := u.serve(
		u.shell(
			"exec " + dev + " --nodes 3 --warm-vms 0 --log-level debug --allow-origin https://other.example,http://" +
				page,
		),
	)
	defer s.stop(syscall.SIGTERM)
	var urls, pids []string
	for _, node := range regexp.MustCompile(`Node .* (\S+)  pid (\d+)`).FindAllStringSubmatch(s.output(), -1) {
		urls = append(urls, node[1])
		pids = append(pids, node[2])
	}
	link := regexp.MustCompile(`Console +(\S+)`).FindStringSubmatch(s.output())[1]
	banner := len(s.output())

	cmd := exec.CommandContext(t.Context(), "node", "--test-reporter=spec", "testdata/browser.js")
	cmd.Dir = "../../node/internal/console"
	cmd.Env = append(
		os.Environ(),
		"LINK="+link,
		"NODES="+strings.Join(urls, " "),
		"ENTRY_PID="+pids[0],
		"PAGE_PORT="+page[strings.LastIndex(page, ":")+1:],
		"CHROMIUM="+chromium,
	)
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Error(err)
	}
	if log := s.output()[banner:]; strings.Contains(log, s.Token) || strings.Contains(log, "sbk1_") ||
		!strings.Contains(log, "level=") {
		t.Errorf("the nodes' log has a token or a ticket, or is empty: %.2000s", log)
	}
}
