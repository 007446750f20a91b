# Debian packages that the tests run.
PACKAGES := chromium curl dnsmasq-base fish git haproxy iproute2 iptables knot libnginx-mod-stream \
	microsocks minisign mitmproxy nftables nginx node-undici nodejs openssh-client openssh-server openssl pebble pgbouncer postgresql prometheus \
	python3-aiosmtpd python3-requests python3-socks rpm squid-openssl strace systemd tinyproxy-bin zsh
# And those that only "make systems" needs.
SYSTEMS_PACKAGES := debootstrap e2fsprogs qemu-system-x86
SYSTEMS_PACKAGES += gcc-mingw-w64-x86-64-win32 qemu-user-static wine wine64 wine64-preloader

LINT_VERSION := 2.12.2
NFPM_VERSION := 2.48.0
KUBERNETES := kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod))
FUZZTIME ?= 10s
STORMS ?= 2000
SOAK ?= 15m
BIN := $(CURDIR)/bin
DIST ?= dist
LINT_HOME := $(BIN)/lint-$(LINT_VERSION)
LINTER := $(LINT_HOME)/bin/golangci-lint
SOURCES := {{range .GoFiles}}{{$$.Dir}}/{{.}}{{"\n"}}{{end}}
# Most tests wait for a timer or another process, not for a core. Vet is lint's.
TESTFLAGS := -count=1 -parallel 4 -timeout 40m -vet=off -exec 'env -u GOGC'
BENCH := go -C bench test -run '^$$' -benchtime 1x -timeout 1h
VERSION ?= $(shell git describe --tags --abbrev=12 --match 'v[0-9]*' 2>/dev/null || \
	git log -1 --abbrev=12 --format=0.0.0-dev.g%h 2>/dev/null || echo 0.0.0-dev)

# The binaries are static. Only the race detector needs cgo.
export CGO_ENABLED := 0
# Tests and releases then share what they compile.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath
# The linter's findings name files in full, so checkouts cannot share its cache.
export GOLANGCI_LINT_CACHE := $(LINT_HOME)/cache

.PHONY: build test bench bench-edge soak systems lint lint-ports linter tidy-check fuzz generate cross dist packager

build:
	go build -o bin/ ./cmd/...

# RACE=1 turns the race detector on. It is too slow for hours of simulated time
# and for the tests that run the binaries. RACE=all adds those of streams, and the
# packages that take minutes to compile or to run with it. It leaves out
# SQLite's translated C, but not its driver: a package that uses sync.Map without
# the detector causes false reports all over the program.
RACING := CGO_ENABLED=1 GOFLAGS='$(GOFLAGS) -race $(foreach c,libc sqlite/lib,-gcflags=modernc.org/$(c)=-race=false)'
LONG_SIMULATIONS := TheAgentConnectsAfterEveryStage|StreamsFailAfterTheGracePeriod|NoNeedlessMovesOnSlowPaths|InAStorm
EVERY_RACE := $(filter all,$(RACE))
UNRACED := /(e2e|deploy$(if $(EVERY_RACE),,|examples/.*|cli|dashboard|monitor|publish|selection|rig/browser|cmd/.*))$$
test: packager
	@.ci/install $(PACKAGES) $(if $(RACE),gcc libc6-dev)
	$(if $(RACE),$(RACING)) go test $(TESTFLAGS) -skip '$(LONG_SIMULATIONS)' $$(go list ./... | grep -vE '$(UNRACED)')
	go test $(TESTFLAGS) -run '$(LONG_SIMULATIONS)' ./agent
	go test $(TESTFLAGS) $$(go list ./... | grep -E '$(UNRACED)')
	$(if $(EVERY_RACE),$(RACING) go test $(TESTFLAGS) ./e2e -run 'HalfClose|NoProgramReadsEOF|RealPrograms|LeaveNoDescriptor')
	go -C bench test $(TESTFLAGS) ./...

# Rewrites the tables and charts of docs/benchmarks.md.
bench: override BENCHFLAGS += -write
bench: bench-edge
	$(BENCH) -exec ./isolate -bench '^Benchmark(Stream|Access|MessageRate)' $(BENCHFLAGS)
	$(BENCH) -exec ./isolate -bench '^BenchmarkReload' $(BENCHFLAGS)
	$(BENCH) -bench '^BenchmarkBroadcast' $(BENCHFLAGS)
	$(BENCH) -bench '^Benchmark(MessagesHandled|MessagesCounted|ClusterMessageRate)$$' $(BENCHFLAGS) -rounds 5
	$(BENCH) -bench '^Benchmark(GatewayMemoryOnPostgreSQL|IdleCPU)' $(BENCHFLAGS) -rounds 3
	$(BENCH) -exec ./isolate -bench '^Benchmark(GatewayMemory$$|Scale|Pause|Unruly)' $(BENCHFLAGS) -rounds 3
	$(BENCH) -exec ./isolate -bench '^Benchmark(Path|HandshakeFlood)' $(BENCHFLAGS) -rounds 3
	$(BENCH) -exec ./isolate -bench '^Benchmark(Return|BusyAgents)$$' $(BENCHFLAGS) -rounds 3
	$(BENCH) -exec './isolate chrt --batch 0' -bench '^BenchmarkFleet$$' $(BENCHFLAGS)

# The load runs on core 0 and the forwarder on core 1. BENCHFLAGS may hold
# -rounds and -window. The binaries are built in a namespace without a network.
bench-edge:
	go mod download
	@.ci/install haproxy iproute2 libnginx-mod-stream nftables nginx openssh-client openssh-server stunnel4
	$(BENCH) -exec './isolate taskset -c 0' -bench '^BenchmarkEdge' $(BENCHFLAGS)

# STORMS seeds of the simulation, its sabotage, and SOAK of the real binaries.
soak:
	@.ci/install iproute2
	go test ./agent -count=1 -run InAStorm -storms $(STORMS) -timeout 0
	go test ./e2e -count=1 -v -run 'Sabotage|StayFlat' -soak $(SOAK) -timeout 0

# Runs the release on emulated systems, as root. SYSTEMSFLAGS may hold -run.
systems: $(BIN)/kubernetes
	@.ci/install $(SYSTEMS_PACKAGES)
	PATH="$$PATH:$(BIN)/kubernetes/bin" go test ./deploy/systems -count=1 -v -timeout 2h -systems $(SYSTEMSFLAGS)

$(BIN)/kubernetes:
	micromamba create -q -y -p "$@" -c conda-forge $(KUBERNETES)

lint: $(LINTER)
	set -e; for module in $(MODULES); do (cd $$module; go vet ./...; "$(LINTER)" run ./...); done

linter: $(LINTER)

# conda-forge's build saves minutes of compiling.
$(LINTER):
	micromamba create -q -y -p "$(LINT_HOME)" -c conda-forge golangci-lint=$(LINT_VERSION) 2>/dev/null || \
		GOBIN="$(LINT_HOME)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

# modernc.org/sqlite is generated against one version of libc, and may misbehave
# with any other, though Go would happily pick a later one.
tidy-check:
	set -e; for module in $(MODULES); do go -C $$module mod tidy -diff; done
	@used=$$(go list -m -f '{{.Version}}' modernc.org/libc); \
	named=$$(go mod graph | sed -n "s|^$$(go list -m -f '{{.Path}}@{{.Version}}' modernc.org/sqlite) modernc.org/libc@||p"); \
	[ -n "$$used" ] && [ "$$used" = "$$named" ] || \
		{ echo "modernc.org/libc is $$used, but modernc.org/sqlite needs exactly $$named" >&2; exit 1; }

fuzz:
	@set -e; for package in $$(go list ./...); do \
		listing=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$listing" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 5x $$package; \
		done; \
	done

generate:
	@.ci/install protobuf-compiler
	go build -o bin/ google.golang.org/protobuf/cmd/protoc-gen-go
	PATH="$(BIN):$$PATH" go generate ./...

# This proves that PLATFORMS build. Without optimisation it takes half the time;
# "make dist" is for release.
cross lint-ports: export GOFLAGS += '-gcflags=all=-N -l -dwarf=false'
cross:
	@set -e; for platform in $(filter-out linux/amd64,$(PLATFORMS)); do \
		echo $$platform; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -ldflags='-s -w' -o "$(BIN)/$$platform/" ./cmd/...; \
	done

# Lints the files that Linux leaves out. They do not differ by architecture.
lint-ports: $(LINTER)
	@set -e; linux=$$(go list -f '$(SOURCES)' ./...); for platform in $(filter darwin/arm64 windows/amd64,$(PLATFORMS)); do \
		os=$${platform%/*}; \
		ported=$$(GOOS=$$os go list -f '$(SOURCES)' ./... | grep -vxF "$$linux" | xargs dirname | sort -u); \
		GOOS=$$os GOARCH=$${platform#*/} "$(LINTER)" run --tests=false --disable unused $$ported; \
	done

# Archives, deb and rpm packages and SBOMs for each of PLATFORMS, and SHA256SUMS,
# which is signed if SIGNING_KEY names a secret key of minisign.
dist: packager
	$(if $(filter windows/%,$(PLATFORMS)),@.ci/install zip)
	$(if $(SIGNING_KEY),@command -v minisign >/dev/null || .ci/install minisign)
	PATH="$(BIN):$$PATH" deploy/dist "$(DIST)" $(VERSION:v%=%) $(PLATFORMS)

# How it compresses depends on the Go that built it.
packager:
	@go version -m "$(BIN)/nfpm" 2>/dev/null | tr '\n' ' ' | grep -q ": $$(go env GOVERSION) .*v$(NFPM_VERSION)" || \
		GOBIN="$(BIN)" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)
