# Packs the repository's work since a commit. The script prints the hashes of the working tree and of HEAD, and
# then the references that HEAD does not reach. It changes no reference, and not the index.
pack=$1 base=$2
export GIT_DIR=/workspace/.git GIT_INDEX_FILE="$pack.index"
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }
trap 'rm -f "$GIT_INDEX_FILE"' EXIT
[ ! -e .git/index ] || cp -p .git/index "$GIT_INDEX_FILE"
git cat-file -e "$base" || base=

# A repository that was made inside this one counts as ordinary files, unless it may be a submodule.
# Git looks inside such a directory only if the index has a file there, so a placeholder is added below.
if [ -n "$base" ] && [ ! -e .gitmodules ]; then
	git diff-index --cached --diff-filter=A "$base" | while read -r _ mode _ hash _ name; do
		[ "$mode" != 160000 ] || printf '0 %s\t%s\n' "$hash" "$name"
	done | git update-index --index-info
fi
empty=$(git hash-object -w --stdin </dev/null)
for _ in 1 2 3; do
	git ls-files --others --exclude-standard | while IFS= read -r name; do
		case $name in */ | */\") printf '100644 %s\t%s\n' "$empty" "${name%/*}/.sandbar-absent${name##*/}" ;; esac
	done >"$pack"
	[ -s "$pack" ] || break
	git update-index --index-info <"$pack"
done

git add --all
tree=$(git write-tree)
head=$(git rev-parse --verify --quiet HEAD) || true
printf '%s\n' "$tree" $head ${base:+"^$base" "^$base^{tree}"} | git pack-objects --revs --stdout --quiet >"$pack"
echo "$tree" $head
git for-each-ref --count=100 --format='%(refname:short)' ${head:+--no-merged=$head} refs/heads refs/stash
