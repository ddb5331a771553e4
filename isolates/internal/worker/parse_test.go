package worker

import (
	"encoding/json"
	"testing"
)

// A panic here would end every isolate of a worker.
func FuzzNoCallThatCodeMakesEndsItsWorker(f *testing.F) {
	for _, seed := range [][3]string{
		{"digest", `{"algorithm":"sha256","keyLength":1}`, "ab"}, {"random", "9", ""}, {"encode", `"hex"`, "a"},
		{"decode", `{"charset":"shift_jis","stream":true}`, "\x82"},
		{"shell", "", "f() { a \"$b\"c <<-E | $(d) >x\n\tE\n}; declare -x e=(1); coproc g"},
		{"multipart", `"multipart/form-data; boundary=b"`,
			"--b\r\nContent-Disposition: form-data; name=a\r\n\r\nx\r\n--b--"},
	} {
		if _, err := compute(seed[0], []byte(seed[1]), []byte(seed[2])); err != nil {
			f.Fatal(seed, err)
		}
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, op, args, body string) {
		reply, err := compute(op, []byte(args), []byte(body))
		if err == nil && (op == "shell" || op == "multipart") &&
			!json.Valid(reply.Data) {
			t.Errorf("%q", reply.Data)
		}
	})
}
