RUNTIME  := isolates/internal/runtime
PACKAGES := isolates/testdata/packages
WORKERD  := cmd/sandbar-bench/workerd
FUZZTIME ?= 10s

# need names a missing program, and how to get it.
need = @command -v $(1) >/dev/null || { echo "$(1) is missing: $(2)" >&2; exit 1; }

.PHONY: run build test test-full lint generate bench toolchain

# Builds, then starts a local node. ARGS are flags for "sandbar dev".
run: build
	@exec bin/sandbar dev $(ARGS)

build: toolchain
	@echo "Building; the first time takes a few minutes."
	CGO_ENABLED=1 go build -o bin/ ./cmd/...

test: toolchain $(PACKAGES)/node_modules
	go test -race -short ./...

# Adds the slow tests, and fuzzes each target for FUZZTIME.
test-full: toolchain $(PACKAGES)/node_modules
	go test -race -timeout 30m ./...
	@grep -rEo --include='*_test.go' --exclude-dir=node_modules '^func Fuzz\w+' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit 1; \
	done

lint: toolchain $(RUNTIME)/node_modules
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}/*.go' ./...)); [ -z "$$unformatted" ] || { echo "run gofmt -w on: $$unformatted" >&2; exit 1; }
	go vet ./...
	go tool staticcheck ./...
	$(RUNTIME)/node_modules/.bin/eslint --config $(RUNTIME)/eslint.config.mjs .
	$(RUNTIME)/node_modules/.bin/tsc --project $(RUNTIME)

# Rebuilds the runtime's polyfills from npm.
generate: $(RUNTIME)/node_modules
	go generate ./...

bench: build $(WORKERD)/node_modules
	bin/sandbar-bench isolates --workerd $(WORKERD)/node_modules/@cloudflare/workerd-linux-*/bin/workerd
	bin/sandbar-bench files
	bin/sandbar-bench limits
	bin/sandbar-bench density

toolchain:
	$(call need,go,install Go 1.26 or later from https://go.dev/dl)
	$(call need,$(CXX),install a C++ compiler; on Debian or Ubuntu: apt-get install g++)

%/node_modules: %/package-lock.json
	$(call need,npm,install Node.js 20 or later with npm; on Debian or Ubuntu: apt-get install nodejs npm)
	cd $* && npm ci --no-audit --no-fund --loglevel=error && touch node_modules
