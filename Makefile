RUNTIME  := isolates/internal/runtime
PACKAGES := isolates/testdata/packages
WORKERD  := cmd/sandbar-bench/workerd
CONSOLE  := node/internal/console
SCREEN   := pty/internal/screen
TS       := sdk/typescript
PY       := sdk/python
VENV     := bin/venv/bin
CLIENTS  := cmd/sandbar/testdata/clients
FUZZTIME ?= 10000x
MINUTES  ?= 30
ROUNDS   ?= 10
KILLS    ?= 200
DRIVERS  ?= gvisor qemu
PLOTS    ?= bin
TARGETS  ?= amd64 arm64 clients
FOREIGN  := $(if $(filter aarch64,$(shell uname -m)),amd64,arm64)
TRIPLET  := $(if $(filter amd64,$(FOREIGN)),x86_64,aarch64)-linux-gnu
SEED     ?= $(shell date +%s)
SUDO     := $(if $(filter 0,$(shell id -u)),,sudo)
QEMU     := $(if $(filter amd64,$(FOREIGN)),qemu-system-arm,qemu-system-x86)

# The tests and the SDK need Node.js 20.19, and Debian 12 has 18. Unless the machine has a later one, it is installed here.
NODE_IS_RECENT = const [a, b] = process.versions.node.split("."); process.exit(a * 1000 + +b < 20019 ? 1 : 0)
OWN_NODE := $(shell node -e '$(NODE_IS_RECENT)' 2>/dev/null && command -v npm >/dev/null || echo bin/node/bin/npm)
export PATH := $(if $(OWN_NODE),$(CURDIR)/bin/node/bin:)$(PATH):/usr/sbin:/sbin

# need names a missing program, and how to get it.
need = @command -v $(1) >/dev/null || { echo "$(1) is missing: $(2)" >&2; exit 1; }

# install installs the Debian packages $(2) unless $(1) succeeds. It uses sudo if it must, and without apt names them.
install = @$(1) || { \
	command -v apt-get >/dev/null && { [ -z "$(SUDO)" ] || command -v sudo >/dev/null; } || { \
		echo "install these as root, or your distribution's equivalents: $(2)" >&2; exit 1; }; \
	$(SUDO) apt-get update -qq; \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $(2); }

# has succeeds if each of the programs $(1) is installed.
has = { $(foreach program,$(1),command -v $(program) &&) true; } >/dev/null

# conda installs the packages $(2) from conda-forge into the directory $(1).
conda = $(VENV)/python internal/rig/conda.py $(1) $(2)

BUNDLED := $(RUNTIME)/node_modules $(CONSOLE)/node_modules $(SCREEN)/node_modules
TESTED  := programs setup pyodide servers bin/tools/bin/weed browser sdks $(PACKAGES)/node_modules $(CLIENTS)/node_modules

# The tests of guests and of the commands fill every core, so no others run beside them.
# The second stage runs all that the first skips, in whichever package those are.
GUESTS     := TestConformance|TestAnAgent|TestAGuest
WITH_GUESTS = $(sort $(dir $(shell grep -rlE --include='*_test.go' --exclude-dir=node_modules --exclude-dir=cmd --exclude-dir=bin '^func ($(GUESTS))' .)))
# Each stage ends with a list of the tests that it skipped, and their reasons.
GO_TEST := go tool gotestsum --format standard-quiet --
define tests
$(GO_TEST) -race -timeout 20m -skip '^($(GUESTS))' $$(go list ./... | grep -v /cmd/)
$(GO_TEST) -race -timeout 40m -p 1 -run '^($(GUESTS))' $(WITH_GUESTS)
$(GO_TEST) -race -timeout 60m ./cmd/...
TEST_FULL=1 $(GO_TEST) -run FiftyNodes ./placement
endef

.PHONY: crashes soak pyodide machines package cross servers run build setup test test-full chaos format lint generate zones bench toolchain programs browser sdks

# Builds, then starts a local node, which installs the Linux tier while it serves. ARGS are flags for "sandbar dev".
run: build
	@exec bin/sandbar dev --setup $(ARGS)

build: toolchain
	@echo "Building; the first time takes a few minutes."
	CGO_ENABLED=1 go build -o bin/ ./cmd/...

# Installs the Linux tier's parts, and builds the TEMPLATES.
setup: build
	bin/sandbar setup base builder $(TEMPLATES)

# Installs what runs Python in isolates.
pyodide: build | $(OWN_NODE)
	bin/sandbar setup pyodide

test: $(TESTED)
	$(tests)

# These targets run the full suite; see internal/rig/suites.go.
test-full chaos crashes soak: export TEST_FULL = 1

# Adds the slow tests, and fuzzes each target for FUZZTIME. That is a count, since Go's fuzzer at times reports the end of a duration as a failure.
test-full: $(TESTED) machines bin/postgres.tar
	bin/sandbar setup polyglot docker browser
	$(tests)
	$(GO_TEST) -race -timeout 20m -tags rogchap ./isolates/...
	@grep -rEo --include='*_test.go' --exclude-dir=node_modules '^func Fuzz\w+' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 50x "$$(dirname "$$file")" || exit 1; \
	done

# The fault test, for ROUNDS of about a minute. SEED repeats an earlier run's faults.
chaos: toolchain programs
	SEED=$(SEED) ROUNDS=$(ROUNDS) go test -v -count=1 -timeout 0 -run '^TestTheHistoryIs' ./cmd/sandbar

# Kills a node or a guest KILLS times under SQLite, PostgreSQL and git, with each driver that runs here.
crashes: setup bin/postgres.tar
	SEED=$(SEED) KILLS=$(KILLS) go test -v -count=1 -timeout 0 -run '^TestACrashCorruptsNoDatabase' ./cmd/sandbar

# A mixed load on three nodes, with random faults, for MINUTES. It needs root, and then waits up to ten more for a sweep.
soak: programs setup pyodide
	SEED=$(SEED) MINUTES=$(MINUTES) go test -v -count=1 -timeout 0 -run '^TestSoak$$' ./cmd/sandbar

# Packages for each of TARGETS, in bin/dist.
package: toolchain $(if $(filter $(FOREIGN),$(TARGETS)),cross)
	$(call install,$(call has,mmdebstrap),mmdebstrap debian-archive-keyring)
	rm -rf bin/dist && deploy/package/build.sh bin/dist $(TARGETS)

cross:
	$(call install,$(call has,$(TRIPLET)-g++),g++-$(subst _,-,$(TRIPLET)))

# handwritten lists the files that match the patterns $(1). It leaves out generated files, and the files that go into
# the guest images, because a change to one of them rebuilds those images.
handwritten = $$(git ls-files $(1) ':!:*generated*' ':!:vms/internal/image')
SCRIPTS  = $(call handwritten,'*.js' '*.mjs' '*.ts' '*.tsx' '*.css')
PYTHON   = $(call handwritten,'*.py')
PRETTIER = $(TS)/node_modules/.bin/prettier --config $(TS)/.prettierrc.json --log-level warn
RUFF     = $(VENV)/ruff --config $(PY)/pyproject.toml

# Formats all handwritten code at 120 columns. A formatter cannot break a comment or a string, so some lines stay too
# wide. A test in internal/layout names such lines in Go, and "make lint" names them in the other languages.
format: toolchain $(TS)/node_modules bin/wheels
	go tool golines --write-output --max-len 120 --base-formatter gofmt --ignore-generated \
		--no-reformat-tags --no-chain-split-dots $$(git ls-files '*.go')
	$(PRETTIER) --write $(SCRIPTS)
	$(RUFF) format --quiet $(PYTHON)

lint: toolchain $(BUNDLED) $(TS)/node_modules bin/wheels
	@$(PRETTIER) --check $(SCRIPTS) && $(RUFF) format --quiet --check $(PYTHON) || { echo 'run "make format"' >&2; exit 1; }
	@! LC_ALL=C.UTF-8 grep -nE '^.{121}' $(SCRIPTS) $(PYTHON) || { echo "break these lines at 120 columns" >&2; exit 1; }
	@unformatted=$$(gofmt -l sdk/go $$(go list -f '{{.Dir}}/*.go' ./...)); [ -z "$$unformatted" ] || { echo "run gofmt -w on: $$unformatted" >&2; exit 1; }
	go vet ./...
	go tool staticcheck ./...
	go vet -tags rogchap ./isolates/internal/engine && go tool staticcheck -tags rogchap ./isolates/internal/engine
	staticcheck=$$(go tool -n staticcheck) && cd sdk/go && go vet ./... ./testdata/scenario && $$staticcheck ./... ./testdata/scenario
	$(RUNTIME)/node_modules/.bin/eslint --config $(RUNTIME)/eslint.config.mjs .
	$(RUNTIME)/node_modules/.bin/tsc --project $(RUNTIME)
	$(RUNTIME)/node_modules/.bin/tsc --project $(SCREEN)
	cd $(CONSOLE) && node_modules/.bin/eslint . && node_modules/.bin/tsc
	cd $(TS) && node_modules/.bin/eslint . && node_modules/.bin/tsc --noEmit
	cd $(TS) && node_modules/.bin/tsc --noEmit --checkJs --strict --skipLibCheck --module nodenext --types node ../../vms/internal/image/overlays/*/*.mjs
	$(RUFF) check .
	$(VENV)/mypy --config-file $(PY)/pyproject.toml $(PY)/src $(PY)/bench node/internal/languages internal/pycell isolates/internal/pyodide internal/rig

# Rebuilds the runtime's polyfills, the terminal emulator, the console, and the SDKs' generated parts.
generate: $(BUNDLED)
	go generate ./...

# Compiles the isolates' time zones again, from Debian's latest rules. Do that before each release, and name
# their version in docs/reference/runtime.md.
zones: toolchain programs
	rm -rf bin/tzdata && mkdir -p bin/tzdata
	mmdebstrap --quiet --variant=extract --format=tar --include=tzdata,tzdata-legacy stable | tar -x -C bin/tzdata ./usr/share/zoneinfo
	go run ./isolates/internal/zones/compile bin/tzdata/usr/share/zoneinfo >bin/tzdata/generated.dat
	mv bin/tzdata/generated.dat isolates/internal/zones

bench: setup pyodide sdks $(WORKERD)/node_modules bin/postgres.tar bin/agent-inputs
	bin/sandbar-bench load --plots $(PLOTS)
	bin/sandbar-bench neighbour --plots $(PLOTS)
	bin/sandbar-bench isolates --plots $(PLOTS) --workerd $(WORKERD)/node_modules/@cloudflare/workerd-linux-*/bin/workerd
	bin/sandbar-bench agent $(firstword $(DRIVERS))
	bin/sandbar-bench files
	bin/sandbar-bench idle
	bin/sandbar-bench limits
	bin/sandbar-bench density
	bin/sandbar-bench cluster
	bin/sandbar-bench vms --postgres bin/postgres.tar $(DRIVERS)
	bin/sandbar-bench terminals $(DRIVERS)
	bin/sandbar-bench egress $(DRIVERS)
	bin/sandbar-bench sdks
	bin/sandbar-bench interpreter $(DRIVERS)
	bin/sandbar-bench pyodide

toolchain:
	$(call need,go,install Go 1.26 or later from https://go.dev/dl)
	$(call need,$(CXX),install a C++ compiler; on Debian or Ubuntu: apt-get install g++)

# What the tests run on the machine itself, and what "sandbar setup" cannot install without root.
PROGRAMS := git curl ip nsenter ps debugfs systemd-analyze mmdebstrap newuidmap qemu-system-$(shell uname -m)
programs:
	$(call install,$(call has,$(PROGRAMS)),git curl ca-certificates iproute2 util-linux procps e2fsprogs systemd mmdebstrap debian-archive-keyring uidmap $(QEMU))

browser: $(CONSOLE)/node_modules $(CONSOLE)/testdata/vite/node_modules
	$(call install,$(call has,chromium),chromium)

sdks: $(TS)/node_modules bin/wheels
	cd $(TS) && node_modules/.bin/tsc

# The SDKs' own tests, which need no node. The Go SDK is a module of its own, so "./..." does not include it.
.PHONY: test-sdks
test test-full: test-sdks
test-sdks: sdks
	cd sdk/go && go test ./...
	node --test $(TS)/test/client.test.mjs
	PYTHONPATH=$(PY)/src $(VENV)/python -B -m unittest discover --start-directory $(PY)/test

# Python's tools, and the wheels that the tests install its SDK with.
bin/wheels: $(PY)/requirements-dev.txt
	$(call install,python3 -c 'import ensurepip' 2>/dev/null,python3-venv ca-certificates)
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is missing")'
	python3 -m venv bin/venv
	$(VENV)/pip install --quiet --disable-pip-version-check --requirement $<
	$(VENV)/pip download --quiet --disable-pip-version-check --dest $@ httpx websockets && touch $@

# The tests start these servers, and push images of BusyBox and musl to the registry. They are unpacked and
# not installed, which would start them as services.
SERVERS := docker-registry,busybox-static,musl,pebble,nginx,tinyproxy-bin,prometheus,cloud-init
servers: bin/debian/$(SERVERS)

bin/debian/$(SERVERS): | setup
	rm -rf $(@D) && mkdir -p $(@D)
	mmdebstrap --quiet --variant=extract --format=tar --include=$(SERVERS) bookworm $(@D).tar
	tar -xf $(@D).tar -C $(@D) --exclude=./dev && rm $(@D).tar && touch $@

# The tests of buckets start SeaweedFS. Kustomize and Compose read the files in deploy.
bin/tools/bin/weed: | bin/wheels
	$(call conda,bin/tools,seaweedfs kustomize docker-compose)

bin/node/bin/npm: | bin/wheels
	$(call conda,bin/node,nodejs=20)

# The tests of the packages boot a fresh Debian in containers, and an arm64 kernel under emulation.
machines: cross bin/bookworm.tar bin/arm64-kernel
	$(call install,$(call has,systemd-nspawn rpm qemu-system-aarch64),systemd-container rpm qemu-system-arm)

bin/bookworm.tar: | setup
	mmdebstrap --quiet --variant=apt --format=tar --include=systemd,systemd-sysv,ca-certificates bookworm $@.part && mv $@.part $@

bin/arm64-kernel: | setup
	mmdebstrap --quiet --variant=extract --format=tar --architectures=arm64 --include=linux-image-cloud-arm64 bookworm $@.tar
	tar -xOf $@.tar --wildcards './boot/vmlinuz-*' >$@.part && rm $@.tar && mv $@.part $@

# The crash test takes PostgreSQL from this, and the benchmark of hot starts makes its template from it.
bin/postgres.tar: | setup
	mmdebstrap --quiet --variant=essential --format=tar --include=postgresql-15 bookworm $@.part && mv $@.part $@

# The benchmark of a coding agent works on Django's source, and unpacks these packages as its node_modules.
bin/agent-inputs: | bin/wheels $(OWN_NODE)
	rm -rf $@.part && mkdir -p $@.part
	$(VENV)/pip download --quiet --disable-pip-version-check --no-deps --no-binary django --dest $@.part django==4.2.16 asgiref==3.8.1 sqlparse==0.5.1
	cd $@.part && npm pack --silent date-fns@3.6.0 lodash@4.17.21 rxjs@7.8.1
	mv $@.part $@

%/node_modules: %/package-lock.json | $(OWN_NODE)
	cd $* && npm ci --no-audit --no-fund --loglevel=error && touch node_modules
