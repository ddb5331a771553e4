package main

import (
	"os"
	"syscall"
	"testing"
)

// repository leaves work of each kind in it, hooks that tell if they run, and a script that prints all of its state.
const repository = `git config --global user.name User; git config --global user.email user@example.com
git init -q -b main repo; cd repo
seq 100 >old; echo one >staged; echo one >edited; echo one >deleted; echo .env >.gitignore; printf 'a\r\nb\r\n' >crlf
git add .; git commit -qm First
echo two >staged; git add staged; echo two >edited; rm deleted; echo secret >.env; head -c 100000 /dev/urandom >'new ü.bin'
for hook in pre-commit post-commit post-checkout post-index-change reference-transaction; do
	printf '#!/bin/sh\ntouch ~/ran\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook
done
echo 'find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0 sha256sum .git/{HEAD,index,config} .git/hooks/*; stat -c %y .git/index' >~/state
bash ~/state >~/before`

func TestABranchComesBackAndNothingFromItsSandboxRuns(t *testing.T) {
	u := newUser(t).withImages()
	s := u.serve(u.shell("exec " + dev + " --warm-vms 0"))
	defer s.stop(syscall.SIGTERM)
	u.sh(repository, 0, "^$")
	u.sh("cd repo; sandbar diff", 2, "no sandbox has a copy")
	u.sh("sandbar up --clone .", 2, "not in a git repository")
	os.WriteFile(
		u.home+"/agent",
		[]byte(`echo "[$(git status --short | tr '\n' ,)] $(git log --format=%s)"; test ! -e .env; read -r word
		git mv old renamed; head -c 300000 /dev/urandom >made.bin; ln -s /etc/passwd link; git add made.bin link; git commit -qm "Work $word"
		printf '\033]0;title\a\n' >late; echo '* diff=planted filter=planted' >.gitattributes
		for hook in post-checkout post-merge reference-transaction pre-auto-gc; do printf '#!/bin/sh\ntouch %s/ran\n' "$1" >.git/hooks/$hook; chmod +x .git/hooks/$hook; done
		git config diff.planted.command "touch $1/ran"; git config core.fsmonitor "touch $1/ran"; exit 5`),
		0o644,
	)
	seat := u.sit(`sandbar up --clone repo --name work -- bash -ec "$(cat agent)" agent "$HOME"`)
	seat.types("", `[ D deleted, M edited,M  staged,?? "new \303\274.bin",] First`).
		types("done\r", "sandbar pull work").exits(5)

	u.sh("cd repo; sandbar diff", 0, `late.*made.bin differ.*rename from old\nrename to renamed\n$`)
	u.sit("bash -c 'cd repo; sandbar diff'").types("", `+\x1b]0;title`).cmd.Wait()
	u.sh(
		"cd repo; sandbar pull; sandbar pull",
		0,
		`old => renamed.*branch sandbar/work.*read ".gitattributes" before.*up to date`,
	)
	u.sh(
		`cd repo; git log --format=%s sandbar/work; git ls-tree -r --name-only sandbar/work | tr '\n' ' '; git fsck --no-dangling
		sandbar cp work:made.bin - | cmp - <(git show sandbar/work:made.bin); for f in 'new ü.bin' crlf edited; do git show "sandbar/work:$f" | cmp - "$f"; done`,
		0,
		`^Uncommitted work in sandbox work\nWork done\nFirst\n.gitattributes .gitignore crlf edited late link `+
			`made.bin "new .*" renamed staged $`,
	)

	// The user's own commits on the branch are not lost to a later pull.
	u.sh(
		`cd repo; git -c core.hooksPath=/dev/null branch -f sandbar/work $(git commit-tree -p sandbar/work -m Mine `+
			`sandbar/work^{tree}); sandbar exec work 'echo more >late'; sandbar pull`,
		2,
		"--force",
	)
	u.sh("cd repo; sandbar pull --force >/dev/null 2>&1; git show sandbar/work:late", 0, "^more\n$")

	// Only what has changed travels, what is nested comes as files, and what stays behind is named.
	u.sh(
		`cd repo; sandbar up -d --clone . --name second; sandbar exec second 'git init -q "wéb"; git init -q wéb/in; echo one >wéb/in/f'; sandbar diff second --stat
		test $(stat -c %s $(ls -t .git/objects/pack/*.pack | head -1)) -lt 2000`,
		0,
		`in/f" +\| 1 \+\n 1 file changed`,
	)
	u.sh(
		`cd repo; sandbar exec second 'git init -q lib; cd lib; echo two >g; git add g; git -c user.name=u -c user.email=u@example.com commit -qm g; cd ..; git add lib 2>/dev/null; git commit -qm lib
		git branch aside $(git commit-tree -p HEAD -m Aside HEAD^{tree})'; sandbar pull second; git show sandbar/second:lib/g sandbar/second:wéb/in/f; sandbar rm second`,
		0,
		`only the sandbox has "aside".*\ntwo\none\n$`,
	)

	// A checkout of this commit would write a hook.
	u.sh(
		`cd repo; sandbar exec work 'git config --unset core.fsmonitor; rm .git/hooks/*; tree() { printf "$1\t$2\n" | git mktree; }
		hooks=$(tree "100755 blob $(echo "touch ran" | git hash-object -w --stdin)" post-checkout)
		git update-ref HEAD $(git commit-tree -p HEAD -m Planted $(tree "040000 tree $(tree "040000 tree $hooks" hooks)" .GIT))'; sandbar pull`,
		2,
		"work is refused.*hasDotgit",
	)
	u.sh("cd repo; bash ~/state | diff - ~/before; test ! -e ~/ran", 0, "^$")
	u.sh("cd repo; git commit -q --allow-empty -m Control; test -e ~/ran", 0, "^$")
}

func TestTheKitsAndBranchPagesExamples(t *testing.T) {
	u := newUser(t).withImages()
	s := u.serve(u.shell("exec " + dev + " --warm-vms 0"))
	defer s.stop(syscall.SIGTERM)
	u.env = append(u.env, "API_TOKEN=first-token")
	u.save("kits-file", "reports.yaml")
	u.follow("kits-apply")
	u.sh(
		"git init -q -b main repo; cd repo\n{\n"+example(t, "branch-clone")+"} 2>&1 | tee ~/log",
		0,
		outputOf(t, "branch-clone"),
	)
	u.sh("cat log", 0, `\+Notes\n.*sandbar/repo-\w+.*Add notes\n$`)
}
