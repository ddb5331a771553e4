#!/usr/bin/env bash
# Makes packages in a directory: build.sh DIRECTORY TARGET..., where a target is amd64, arm64 or clients.
set -euo pipefail
mkdir -p "$1" && out=$(realpath "$1") && shift
cd "$(dirname "$0")/../.."
VERSION=${VERSION:-0.0.$(git rev-list --count HEAD)}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export VERSION SOURCE_DATE_EPOCH
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
umask 022

build() { go build -trimpath -ldflags "-s -w -X github.com/sandbar-edge/sandbar/internal/sandbox.release=$VERSION ${LINK:-}" -o "$STAGE/" "$@"; }
pack() { tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$@"; }

# notices prints the licence of Go and of each third-party module in some commands, and fails if one has none.
notices() {
  { echo "Go $(go env GOROOT)"; go list -deps -f '{{with .Module}}{{if not (or .Main (eq .Path "github.com/sandbar-edge/sandbar/sdk/go"))}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' "$@" | sort -u; } |
    while read -r name dir; do
      printf '\n==== %s\n\n' "$name"
      find "$dir/" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\|patents\)[^/]*' ! -name '*.go' | sort | xargs -rd '\n' cat | grep '' ||
        { echo "$name has no licence" >&2; exit 1; }
    done
}

client() {
  local name=sandbar-client_${VERSION}_$1_$2 STAGE
  STAGE=$work/$name
  export GOOS=$1 GOARCH=$2 CGO_ENABLED=0
  build ./cmd/sandbar
  notices ./cmd/sandbar >"$STAGE/THIRD-PARTY-NOTICES"
  if [ "$1" = windows ]; then (cd "$work" && python3 -m zipfile -c "$out/$name.zip" "$name"); else pack -C "$work" -czf "$out/$name.tar.gz" "$name"; fi
}

node() {
  local name=sandbar_${VERSION}_linux_$1 machine
  export ARCH=$1 STAGE=$work/$name
  machine=$([ "$1" = amd64 ] && echo x86_64 || echo aarch64)
  (
    [ "$machine" = "$(uname -m)" ] || export CC=$machine-linux-gnu-gcc CXX=$machine-linux-gnu-g++
    export GOARCH=$1 CGO_ENABLED=1
    LINK="-extldflags '-static-libstdc++ -static-libgcc'" build ./cmd/sandbar # so that only the C library must be recent
    build ./cmd/sandbar-guest
    { notices ./cmd/sandbar ./cmd/sandbar-guest; tail -n +1 deploy/package/V8-NOTICES ./*/internal/*/generated/LICENSES.txt; } >"$STAGE/THIRD-PARTY-NOTICES"
  )
  cp -r deploy/package/{config.yaml,sysctl.conf} deploy/{systemd,monitoring,nginx.conf} docs CHANGELOG.md "$STAGE/"
  pack -C "$work" -czf "$out/$name.tar.gz" "$name"
  for format in deb rpm; do
    go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 package --config deploy/package/nfpm.yaml --packager $format --target "$out"
  done
  image "$1"
}

# The image's packages are unpacked and not installed, so any machine can make it for any other.
image() {
  local root=$work/root-$1
  mmdebstrap --quiet --variant=extract --format=tar --architectures="$1" --include=busybox,ca-certificates,libc6 bookworm "$root.tar"
  mkdir "$root" && tar -xf "$root.tar" -C "$root" --exclude=./dev --exclude=./usr/share/{man,locale,info} --exclude=./etc/{apt,resolv.conf,hostname} --exclude=./var
  mkdir -p "$root"/{dev,proc,sys,tmp,var/tmp,etc/ssl/certs,var/lib/sandbar/linux,usr/share/doc/sandbar} "$work/own-$1/var/lib/sandbar/node"
  chmod 1777 "$root"/{tmp,var/tmp}
  ln -sf busybox "$root/bin/sh"
  awk 1 "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
  printf 'root:x:0:0::/:/bin/sh\nsandbar:x:7070:7070::/:/bin/sh\n' >"$root/etc/passwd"
  printf 'root:x:0:\nsandbar:x:7070:\n' >"$root/etc/group"
  cp "$STAGE"/sandbar{,-guest} "$root/usr/bin/" && cp "$STAGE/THIRD-PARTY-NOTICES" "$root/usr/share/doc/sandbar/"
  pack -C "$root" -cf "$root.tar" .
  pack -C "$work/own-$1" --owner=7070 --group=7070 -rf "$root.tar" ./var/lib/sandbar/node
  go run ./deploy/internal/image "$root.tar" "$1" "$VERSION" "$root.oci"
  pack -C "$root.oci" -cf "$out/sandbar_${VERSION}_$1.oci.tar" .
}

for target; do
  if [ "$target" = clients ]; then
    for system in {darwin,linux,windows}\ {amd64,arm64}; do (client "${system% *}" "${system#* }"); done
  else
    (node "$target")
  fi
done
cd "$out" && sha256sum sandbar* >SHA256SUMS && cat SHA256SUMS
