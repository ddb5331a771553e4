# Packs the repository's work since a commit, and prints the hashes of its files and of its HEAD. It changes neither.
pack=$1 base=$2
export GIT_DIR=/workspace/.git GIT_INDEX_FILE="$pack.index"
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }
trap 'rm -f "$GIT_INDEX_FILE"' EXIT
[ ! -e .git/index ] || cp -p .git/index "$GIT_INDEX_FILE"
git add --all
tree=$(git write-tree)
head=$(git rev-parse --verify --quiet HEAD) || true
git cat-file -e "$base" || base=
printf '%s\n' "$tree" $head ${base:+"^$base"} | git pack-objects --revs --stdout --quiet >"$pack"
echo "$tree" $head
