package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"fmt"
	"image/png"
	"strings"
	"testing"
)

const inPython = `"language": "python"`

func python(t *testing.T, b box) {
	b.write("helper.py", "n = 2")
	b.write("json.py", "raise Exception('a file stood in for a module')")
	for _, c := range [][2]string{
		{"\ufeffx = 'é'\r\ndef see():\r\n    return x\r\n\r\nsee()", `"\u00e9"`},
		{"x = {'a': [1, None]}\nsee()", `{"a":[1,null]}`},
		{"x;", "null"},
		{"{1}", `"{1}"`},
		{"float('nan')", `"nan"`},
		{"import asyncio, helper\nawait asyncio.sleep(0.01, helper.n)", "2"},
		{"a = 1\nb = (", "!syntax: line 2"},
		{"def f():\n    1 / 0\nf()", "!exception: line 2, in f"},
		{"\n \r\n1 / 0", "!exception: line 3"},
		{"\n\na = (", "!syntax: line 3"},
		{"\n%%capture out\nprint(1)", "null"},
		{"[{1: 'a', '1': 'b'}]", `"[{1: 'a', '1': 'b'}]"`},
		{"{1: 'a'}", `{"1":"a"}`},
		{"exec('(')", "!exception: SyntaxError"},
		{"input()", "!exception: EOFError"},
		{"raise SystemExit(3)", "!exception: 3"},
		{"import site\nown = site.getusersitepackages()\n!mkdir -p {own}; " +
			"echo 'n = 3' >{own}/installed.py\nimport installed\ninstalled.n", "3"},
		{"names = !ls *.py\nlist(names)", `["helper.py","json.py"]`},
	} {
		b.gives(c[0], c[1], inPython)
	}
	b.gives(
		"import os, sys, m\n[input, os.environ['A'], os.environ['FROM'], sys.stdin.read(), sys.argv[1:], m.k]",
		`[{"n":1},"b","spec","in",["a b"],3]`,
		inPython,
		`"input": {"n": 1}, "env": {"A": "b"}, "stdin": "in", "args": ["a b"], "modules": {"m": "k = 3"}`,
	)
	b.gives("'A' in os.environ or 'm' in sys.modules", "false", `"language": "PY"`)
	b.do(200, "POST", "/run", cell(`print("out"); os.system("echo err >&2"); open("made", "w").write("py")
from IPython.display import HTML, JSON, SVG, display
display(JSON({"k": 1}), SVG('<svg xmlns="http://www.w3.org/2000/svg"/>'))
HTML("<b>x</b>")`, inPython)).Has(
		"stdout",
		"out\n",
		"stderr",
		"err\n",
		"tier",
		"vm",
		"generation",
		"1",
		"outputs.#",
		"3",
		"outputs.0.mimeType",
		"application/json",
		"outputs.0.data",
		`{"k":1}`,
		"outputs.1.mimeType",
		"image/svg+xml",
		"outputs.2.data",
		"<b>x</b>",
		"outputs.2.display",
		"0",
	)
	b.do(200, "POST", "/run", cell("for _ in range(1001): display({'text/html': ''}, raw=True)", inPython)).
		Has("outputs.#", "1000", "truncated", "true")
	expect(
		t,
		b.do(200, "POST", "/run", cell("import numpy; numpy.broadcast_to(0, 10**10)", inPython)).Get("result"),
		"array([0, 0, 0, ..., 0, 0, 0]",
	)
	b.gives("require('fs').readFileSync('made', 'utf8')", `"py"`)

	b.do(200, "POST", "/run", `{"language": "python", "code": "kept = 1\nwhile True: pass", "timeoutMs": 1500}`).
		Has("error.code", "timeout", "generation", "1")
	// One statement prints and sleeps, since an interrupt between two has no line to show.
	next, _ := b.Stream(
		"POST "+b.path+"/run",
		cell("import time; kept += 1; print('begun') or time.sleep(1000)", inPython),
	)
	next()
	b.do(204, "POST", "/interrupt", "")
	_, _, last := gather(next)
	expect(t, last, `"code":"cancelled"`, "interrupted", "time.sleep(1000)")
	b.gives("kept", "2", inPython)
	next, _ = b.Stream("POST "+b.path+"/run", cell("kept += 1; print('begun') or time.sleep(1000)", inPython))
	next()
	b.do(200, "POST", "/sleep", "")
	_, _, last = gather(next)
	expect(t, last, `"code":"cancelled"`, "put to sleep")
	b.gives("kept", "3", inPython)
	b.gives("os.kill(os.getpid(), 9)", "!crashed: SIGKILL", inPython)
	b.do(200, "POST", "/run", cell("kept", inPython)).
		Has("error.name", "NameError", "generation", "3", "executionCount", "1")
}

func contexts(t *testing.T, b box) {
	const other = `"context": "other"`
	b.gives("x = 'main'", "null", inPython)
	next, hangUp := b.Stream(
		"POST "+b.path+"/run",
		cell("import os, time; x = os.getcwd(); print(); time.sleep(1000)", inPython, other, `"cwd": "/tmp"`),
	)
	next()
	b.gives("x", `"main"`, inPython) // while the other is busy
	hangUp()
	b.gives("x", `"/tmp"`, inPython, other)
	b.do(200, "GET", "/contexts", "").Has("contexts.#", "2", "contexts.1.name", "other", "contexts.1.language",
		"python", "contexts.1.cwd", "/tmp")
	b.do(204, "DELETE", "/contexts/other", "")
	b.do(200, "GET", "/contexts", "").Has("contexts.#", "1")
	b.gives("x", `"main"`, inPython)
	expect(t, b.do(400, "POST", "/run", cell("1", other)).Get("detail"), "isolate")
	expect(
		t,
		b.do(400, "POST", "/run", cell("1", inPython, `"context": "lost", "cwd": "/none"`)).Get("detail"),
		"/none",
	)
}

// workbook is laid out as Excel saves one.
func workbook() string {
	const main, office = "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
		"http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	const relations, kinds = `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">`,
		"application/vnd.openxmlformats-officedocument.spreadsheetml."
	rows := `<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>`
	for i, amount := range []int{10, 20, 32} {
		rows += fmt.Sprintf(`<row><c t="s"><v>%d</v></c><c><v>%d</v></c></row>`, 2+i%2, amount)
	}
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for name, text := range map[string]string{
		"[Content_Types].xml": `<Types xmlns="http://schemas.openxmlformats.org/package/2006/` +
			`content-types"><Override PartName="/xl/workbook.xml" ContentType="` + kinds +
			`sheet.main+xml"/><Override PartName="/xl/sharedStrings.xml" ContentType="` + kinds +
			`sharedStrings+xml"/></Types>`,
		"_rels/.rels": relations + `<Relationship Id="r" Type="` + office +
			`/officeDocument" Target="xl/workbook.xml"/></Relationships>`,
		"xl/workbook.xml": `<workbook xmlns="` + main + `" xmlns:r="` + office +
			`"><sheets><sheet name="Sales" sheetId="1" r:id="r"/></sheets></workbook>`,
		"xl/_rels/workbook.xml.rels": relations + `<Relationship Id="r" Type="` + office +
			`/worksheet" Target="worksheets/sheet1.xml"/></Relationships>`,
		"xl/sharedStrings.xml": `<sst xmlns="` + main +
			`"><si><t>city</t></si><si><t>amount</t></si><si><t>Zürich</t></si><si><t>Oslo</t></si></sst>`,
		"xl/worksheets/sheet1.xml": `<worksheet xmlns="` + main + `"><sheetData>` + rows + `</sheetData></worksheet>`,
	} {
		part, _ := archive.Create(name)
		part.Write([]byte(text))
	}
	archive.Close()
	return file.String()
}

func spreadsheet(t *testing.T, base box) {
	b := base.named("analyst")
	twin := base.named("twin")
	for _, each := range []box{b, twin} {
		each.do(201, "PUT", "", `{"template": "code-interpreter", "size": "xs", "home": "workspace"}`)
		defer each.do(204, "DELETE", "", "")
	}
	// Both start from one snapshot, which has the imports and none of their names.
	const draw = `import sys; assert "pandas" in sys.modules and "pd" not in dir(); import numpy, os, random
print(random.random(), numpy.random.rand(), os.urandom(8).hex())`
	mine := b.do(200, "POST", "/run", cell(draw, inPython)).Has("error", "<nil>").Get("stdout")
	for number := range strings.FieldsSeq(twin.do(200, "POST", "/run", cell(draw, inPython)).Has("error",
		"<nil>").Get("stdout")) {
		if strings.Contains(mine, number) {
			t.Errorf("two sandboxes drew %s", number)
		}
	}

	b.write("sales.xlsx", workbook())
	reply := b.do(200, "POST", "/run", cell(`import pandas as pd
totals = pd.read_excel("/home/user/sales.xlsx").groupby("city").sum()
totals.plot.bar()
totals`, inPython)).Has("error", "<nil>", "outputs.#", "2", "outputs.0.mimeType", "text/html", "outputs.1.mimeType", "image/png")
	expect(t, reply.Get("outputs.0.data"), "<table", "<td>42</td>")
	if chart, err := png.Decode(base64.NewDecoder(base64.StdEncoding,
		strings.NewReader(reply.Get("outputs.1.data")))); err != nil || chart.Bounds().Dx() < 300 {
		t.Errorf("the chart is not a PNG: %v", err)
	}
	b.do(200, "POST", "/sleep", "").Has("state", "sleeping")
	charts := b.do(200, "GET", "/charts", "").Has("charts.#", "1", "charts.0.data", reply.Get("outputs.1.data"))
	b.do(200, "GET", "/charts?after="+charts.Get("charts.0.id"), "").Has("charts.#", "0")
	b.do(200, "GET", "", "").Has("state", "sleeping")
	b.gives(`totals.to_csv("~/totals.csv"); totals.amount.to_dict()`, `{"Oslo":20,"Z\u00fcrich":42}`, inPython)
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	expect(t, b.read("totals.csv"), "Zürich,42")
}
