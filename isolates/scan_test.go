package isolates

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAScanReadsSyntaxAndNotText(t *testing.T) {
	for _, c := range [][3]string{
		{"javascript", "// eval(x)\nconst s = \"require('net')\", o = { eval() {} }; o.eval()", ""},
		{"javascript", "\ufeffimport a from 'zod';\r\nawait import(`node:vm`);\r\nreturn require(name)",
			"1 import zod; 2 import node:vm; 2 risk node:vm runs code that is made at run time; " +
				"3 risk imports a name that is made at run time"},
		{"javascript", "new Function('1');\n({}).constructor['constructor']('1')",
			"1 risk Function runs code that is made at run time; " +
				"2 risk constructor.constructor runs code that is made at run time"},
		{"javascript", "const a = 1\n{ a, b: 2, c: 3 }", ""},
		{"javascript", "\nlet = = 1", "2 risk cannot be parsed: Unexpected token"},
		{"typescript", "interface A {\n  a: 1\n}\nconst cp: A = require('child_process')",
			"4 import child_process; 4 risk child_process starts a process"},
		{"python", "# import socket\nprint('os.system(1)')\nimport re\nre.compile('a')", "3 import re"},
		{"python", "import os.path, os as o\r\nfrom pickle import (loads as l)\r\no.system('id')",
			"1 import os; 1 import os.path; 2 import pickle.loads; " +
				"2 risk pickle.loads runs code that is made at run time; 3 risk os.system starts a process"},
		{"python", "css = '''\n!important\n%%bash\n'''\nok = (1\n  != 2)", ""},
		{"python", "1\nnames = !ls\nif names:\n  !curl a.test\n%run tool.py",
			"2 command ls; 2 risk a shell escape starts a process; 4 command curl; 5 risk %run starts a process"},
		{"python", "%%bash\nid", "1 risk a shell escape starts a process; 2 command id"},
		{"python", "# hidden\rimport socket", "2 import socket"},
		{"python", "ｅval('1')\n().__class__.__base__.__subclasses__()",
			"1 risk eval runs code that is made at run time; 2 risk __subclasses__ reaches into the interpreter"},
		{"bash", "echo 'rm -rf' | c\\url \"$(id)\"\n$TOOL", "1 command curl; 1 command echo; 1 command id; 2 command "},
		{"bash", "f() { ls; }; f; python3 run.py", "1 command ls; 1 command python3; 1 script run.py"},
		{"bash", "sh -c \"python3 -c 'import ctypes'\"",
			"1 command python3; 1 command sh; 1 import ctypes; 1 risk ctypes reaches into the interpreter"},
		{"bash", "python3 <<END\nimport socket\nEND", "1 command python3; 1 import socket"},
		{"argv", `["sudo", "node", "-e", "require('net')"]`, "1 command sudo; 1 import net"},
	} {
		facts, _, err := pool.Scan(t.Context(), "default", []sandbox.Source{{Name: "code", Language: c[0], Code: c[1]}})
		var got []string
		for _, f := range facts {
			got = append(got, fmt.Sprint(f.Line, " ", f.Kind, " ", f.Name))
		}
		slices.Sort(got)
		if err != nil || strings.Join(got, "; ") != c[2] {
			t.Errorf("%q:\n got %s (%v)\nwant %s", c[1], strings.Join(got, "; "), err, c[2])
		}
	}
}
