package main

import "testing"

func TestRun(t *testing.T) {
	u := newUser(t)
	u.dev()
	u.sh(
		`printf '\xef\xbb\xbfconst n: number = input.n;\r\n\r\n[n, process.env.A]' > A.TS; `+
			`sandbar run a -f A.TS --input '{"n": 1}' -e A=b=c`,
		0,
		`^\[1,"b=c"\]\n$`,
	)
	u.sh(`printf '\xff\xfe7\0' | sandbar run --once`, 0, `^7\n$`)
	u.sh(`printf '"\xe9"' | sandbar run a`, 2, "not UTF-8")
	u.sh(`sandbar run a 'void process.stdout.write(new Uint8Array([255, 27]))' | od -An -tx1`, 0, `^ ff 1b\n$`)
	u.sh(`sandbar run a 'throw new Error("\x1b[2J")'`, 1, `^Error: \\x1b\[2J\n +at cell`)
	u.sh(`sandbar run a --timeout 50ms --json 'for (;;);'`, 1, `"code": "timeout"`)
	u.sh(`sandbar run a 1 + 1`, 2, "one quoted argument")
	u.sh(`SANDBAR_URL=http://127.0.0.1:1 sandbar ls`, 2, "no token")
}

func TestCopyListAndRemove(t *testing.T) {
	u := newUser(t)
	u.dev()
	u.sh(
		`mkdir -p src/d/empty; head -c 700000 /dev/urandom > 'src/d/é b'; printf '#!/bin/sh' > src/x; chmod 755 src/x; ln -s /etc/passwd src/link; touch -d 2001-01-01 src/x
		sandbar cp src 'a\:b:'; sandbar cp 'a\:b:src' back; diff -r --no-dereference src back; stat -c '%a %y' back/x`,
		0,
		`^755 2001-01-01`,
	)
	u.sh(
		`sandbar cp src/x a:new/name; sandbar cp src/x a:new; sandbar cp src/d/. a:flat; sandbar ls a:new; `+
			`sandbar ls a:flat`,
		0,
		`name\n.* x\n.*empty/\n.*é b\n$`,
	)
	u.sh(
		`printf 'in\0' | sandbar cp - a:piped; mkdir to; sandbar cp a:piped to; sandbar cp a:piped renamed; `+
			`cmp renamed to/piped; sandbar cp a:piped - | wc -c`,
		0,
		`^3\n$`,
	)
	u.sh(`(echo 1; sleep 1.5) | sandbar cp --progress - a:slow`, 0, `MiB/s`)
	u.sh(`sandbar cp a:none kept`, 2, `/workspace/none.* does not exist`)
	u.sh(`sandbar rm a:new`, 2, "not empty")
	u.sh(
		`sandbar rm -r a:new 'a\:b'; sandbar ls --json | grep -c '"name"'; sandbar inspect a; `+
			`sandbar __complete run ''`,
		0,
		`^1\n.*"state": "running".*\na\n`,
	)

	// A sandbox's links cannot lead a later download out of its directory.
	u.sh(`mkdir outside; sandbar run l "require('fs').symlinkSync('../outside', 'd')"; sandbar cp l: got
		sandbar rm l:d; echo x | sandbar cp - l:d/f; ! sandbar cp l: got; test ! -e outside/f`, 0, "escapes")
}

func TestTokens(t *testing.T) {
	u := newUser(t)
	u.dev()
	u.sh(
		`token=$(sandbar token create --namespace acme --scope run --ttl 1h --label ci); SANDBAR_TOKEN=$token sandbar run a 5
		! SANDBAR_TOKEN=$token sandbar ls; sandbar token ls; sandbar token revoke $(sandbar token ls | awk '/acme/ { print $1 }')
		SANDBAR_TOKEN=$token sandbar run a 5`,
		2,
		`\n5\n.*scope "read".*acme +run .* ci\n.*revoked`,
	)
	u.sh(`sandbar version; sandbar completion bash | grep -c sandbar; sandbar-bench --help`, 0, `^sandbar .*isolates`)
}
