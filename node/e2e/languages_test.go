package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func programs(t *testing.T, b box) {
	const bash = `"language": "bash"`
	b.do(
		200,
		"POST",
		"/run",
		cell(
			"\ufeffread -r line\necho \"$line|$1|$FROM|$PWD\"; . $BUILD/lib/more.sh; exit 3",
			bash,
			`"stdin": "in\n", "args": ["a b"], "modules": {"lib/more.sh": "echo more | tee made >&2"}`,
		),
	).
		Has(
			"stdout",
			"in|a b|spec|/workspace\n",
			"stderr",
			"more\n",
			"exitCode",
			"3",
			"error.name",
			"ExitError",
			"compile",
			"<nil>",
		)
	b.prints("ls; ls /tmp | grep -c build || true", "made\n0")
	b.do(200, "POST", "/run", cell(`print <STDIN>, "@ARGV"`, `"language": "Perl", "stdin": "a", "args": ["b"]`)).
		Has("stdout", "ab", "exitCode", "0", "error", "<nil>")
	b.do(200, "POST", "/run", `{"language": "sh", "code": "sleep 1000", "timeoutMs": 500}`).Has("error.code", "timeout")
	expect(
		t,
		b.do(400, "POST", "/run", cell("fn main() {}", `"language": "rust"`)).Get("detail"),
		"lacks rustc",
		"sandbar setup polyglot",
	)
	expect(t, b.do(400, "POST", "/run", cell("1", `"language": "cobol"`)).Get("detail"), "cobol", "python, bash")
	expect(t, b.do(400, "POST", "/run", cell("1", bash, `"modules": {"../x": ""}`)).Get("detail"), "relative")
}

func TestAGuestRunsEveryLanguageAndAnOperatorsOwn(t *testing.T) {
	rig.OnlyInFullSuite(t, "its template takes minutes to build")
	// Each prints a line of its input and its first argument. Without its last character, none is a program.
	sources := map[string]string{
		"bash": `read -r s; echo "$s $1"`,
		"perl": `chomp(my $s = <STDIN>); print "$s $ARGV[0]\n"`,
		"c": "#include <stdio.h>\nint main(int n, char **a) { char s[9]; scanf(\"%8s\", s); " +
			"printf(\"%s %s\\n\", s, a[1]); }",
		"cpp": "#include <iostream>\nint main(int, char **a) { std::string s; std::cin >> s; " +
			"std::cout << s << ' ' << a[1] << '\\n'; }",
		"go": "package main\nimport (\"fmt\"; \"os\")\nfunc main() { var s string; fmt.Scan(&s); " +
			"fmt.Println(s, os.Args[1]) }",
		"rust": `fn main() { let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap(); ` +
			`println!("{} {}", s.trim(), std::env::args().nth(1).unwrap()); }`,
		"java": `public class Main { public static void main(String[] a) { System.out.println(new ` +
			`java.util.Scanner(System.in).next() + " " + a[0]); } }`,
		"ruby": `puts "#{$stdin.gets.chomp} #{ARGV[0]}"`,
		"php":  `<?php echo trim(fgets(STDIN)), " $argv[1]\n";`,
		"lua":  `print(io.read() .. " " .. arg[1])`,
		"sqlite": "create table t(s);\n.import /dev/stdin t\nselect (select s || ' ' || substr(file, 12) from t, " +
			"pragma_database_list where name = 'main')",
		"awk": `BEGIN { word = ARGV[1]; ARGC = 1 } { print $0, word }`,
	}
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		cfg := config(t.TempDir())
		use(&cfg)
		cfg.Languages = filepath.Join(t.TempDir(), "languages.yaml")
		os.WriteFile(
			cfg.Languages,
			[]byte(`[{name: awk, file: main.awk, needs: awk, run: 'awk -f "$BUILD/main.awk" "$@"'}]`),
			0o644,
		)
		a, _ := launch(t, cfg)
		a.Do(200, "GET /v1/languages", "").Has("languages.#", "15", "languages.14.name", "awk")
		b := box{a, "many", "S/many"}
		b.do(201, "PUT", "", `{"template": "polyglot", "size": "s"}`)
		for name, source := range sources {
			language := `"language": "` + name + `"`
			compiled := map[string]bool{"c": true, "cpp": true, "go": true, "rust": true, "java": true}[name]
			if driver == "qemu" && compiled && name != "c" {
				continue // which would take minutes by emulation
			}
			reply := b.do(200, "POST", "/run", cell(source, language, `"stdin": "é\n", "args": ["wörd"]`)).
				Has("stdout", "é wörd\n", "exitCode", "0", "error", "<nil>")
			broken := b.do(200, "POST", "/run", cell(source[:len(source)-1], language))
			if compiled {
				reply.Has("compile.exitCode", "0")
				expect(t, broken.Has("error.code", "syntax", "exitCode", "<nil>").Get("compile.stderr"), "ain.")
			} else {
				broken.Has("error.name", "ExitError", "compile", "<nil>")
			}
		}
	})
}

// The node has no VMs.
func TestPythonRunsInAnIsolateOnlyWhereThatIsTheTier(t *testing.T) {
	rig.OnlyInFullSuite(t, "starts Pyodide several times, and package isolates tests Python itself")
	cfg := config(t.TempDir())
	internet := rig.NewInternet(t)
	outward(&cfg, internet)
	port := internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Key") == "the-secret")
	}))
	a, _ := launch(t, cfg)
	a.Do(409, "POST S/auto/run", `{"code": "1", "language": "python"}`).Has("code", "unplaceable")
	a.Do(200, "PUT /v1/secrets/key", `{"value": "the-secret", "hosts": ["api.test"]}`)
	b := newBox(
		a,
		t,
		"a",
		`"tier": "isolate", "network": {"rules": [{"host": "api.test", "headers": {"X-Key": "${secret:key}"}}]}`,
	)
	python := func(code string) rig.Reply {
		return b.do(200, "POST", "/run", fmt.Sprintf(`{"code": %q, "language": "py"}`, code))
	}
	b.Run("a", "var kept = 1")
	python(fmt.Sprintf("from urllib.request import urlopen; got = urlopen('https://api.test:%d').read(); "+
		"open('f', 'wb').write(got)", port)).Has("result", "4", "tier", "isolate")
	expect(t, python("urlopen('https://other.test')").Get("error.message"), "denied", "locked")
	python("got").Has("text", "b'true'", "executionCount", "3")
	b.Run("a", "kept + require('fs').readFileSync('f', 'utf8')").Has("result", "1true", "generation", "1")
	b.do(200, "POST", "/run", `{"code": "'got' in dir(), open('f').read()", "language": "python", "fresh": true}`).
		Has("text", "(False, 'true')")
	python("import os; os._exit(1)").Has("error.code", "crashed", "generation", "2")
	python("'got' in dir()").Has("result", "false")
}
