# Makes the workspace a copy of a repository. For a shallow clone, standard input lists the commits at which the
# history is cut.
pack=$1 format=$2 branch=$3 head=$4 base=$5 staged=$6 name=$7 email=$8
trap 'rm -f "$pack"' EXIT
git init --quiet --object-format="$format" --initial-branch="$branch" .
cat >.git/shallow
[ -s .git/shallow ] || rm .git/shallow
git index-pack --stdin <"$pack" >/dev/null
git config user.name "$name"
git config user.email "$email"
git update-ref refs/sandbar/base "$base"
[ -z "$head" ] || git update-ref HEAD "$head"
git read-tree --reset -u "$base"
# Exclude the files that the template put in the workspace, because they are not the sandbox's work.
mkdir -p .git/info
git -c core.quotePath=false ls-files --others --exclude-standard | while IFS= read -r file; do printf '/%s\n' "$file"; done >"$pack"
cat "$pack" >>.git/info/exclude
git read-tree "${staged:---empty}"
git update-index -q --refresh >/dev/null || true
