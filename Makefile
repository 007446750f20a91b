# Debian packages that the tests run.
PACKAGES := chromium curl dnsmasq-base fish haproxy iproute2 iptables knot libnginx-mod-stream \
	microsocks nftables nginx openssh-client openssh-server postgresql prometheus \
	python3-aiosmtpd rpm strace systemd tinyproxy-bin zsh

LINT_VERSION := 2.15.0
NFPM_VERSION := 2.48.0
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod))
FUZZTIME ?= 10s
STORMS ?= 2000
SOAK ?= 15m
BIN := $(CURDIR)/bin
DIST ?= dist
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null || echo 0.0.0-dev)

# The binaries are static. Only the race detector needs cgo.
export CGO_ENABLED := 0
# As for a release, so that all of these share what is compiled.
lint cross dist packager: export GOFLAGS := $(shell go env GOFLAGS) -trimpath

.PHONY: build test bench-edge soak lint linter tidy-check fuzz generate cross dist packager

build:
	go build -trimpath -o bin/ ./cmd/...

# RACE=1 turns the race detector on, in the binaries under test too. The tests in
# deploy/ run "make dist", so what that compiles is compiled first.
test: build packager
	@.ci/install $(PACKAGES) $(if $(RACE),gcc libc6-dev)
	set -e; for module in $(MODULES); do \
		$(if $(RACE),CGO_ENABLED=1) go -C $$module test $(if $(RACE),-race) -count=1 ./...; \
	done

# The load runs on core 0 and the forwarder on core 1. BENCHFLAGS may hold
# -rounds and -window.
bench-edge:
	@.ci/install haproxy iproute2 libnginx-mod-stream nginx
	go -C bench test -exec './isolate taskset -c 0' -run '^$$' -bench '^BenchmarkEdge' -benchtime 1x -timeout 1h $(BENCHFLAGS)

# STORMS seeds of the simulation, its sabotage, and SOAK of the real binaries.
soak:
	@.ci/install iproute2
	go test ./agent -count=1 -run InAStorm -storms $(STORMS) -timeout 0
	go test ./e2e -count=1 -v -run 'CatchesSabotage|StayFlat' -soak $(SOAK) -timeout 0

# Packages with files for other systems are linted as those systems too.
lint: linter
	set -e; for module in $(MODULES); do ( \
		cd $$module; \
		go vet ./...; \
		"$(BIN)/golangci-lint" run ./...; \
		ported=$$(go list -f '{{if .IgnoredGoFiles}}{{.Dir}}{{end}}' ./...); \
		for os in $${ported:+darwin windows}; do GOOS=$$os "$(BIN)/golangci-lint" run $$ported; done \
	); done

linter:
	@[ "$$("$(BIN)/golangci-lint" version --short 2>/dev/null)" = $(LINT_VERSION) ] || \
		GOBIN="$(BIN)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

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

# The binaries go to dist/. Vet proves that the tests compile there as well.
cross:
	@set -e; for platform in $(PLATFORMS); do \
		echo $$platform; \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		go build -o dist/$$GOOS-$$GOARCH/ ./cmd/...; \
		for module in $(MODULES); do go -C $$module vet ./...; done; \
	done

# Archives, deb and rpm packages and SHA256SUMS, for each of PLATFORMS.
dist: packager
	$(if $(filter windows/%,$(PLATFORMS)),@.ci/install zip)
	PATH="$(BIN):$$PATH" deploy/dist "$(DIST)" $(VERSION:v%=%) $(PLATFORMS)

packager:
	@go version -m "$(BIN)/nfpm" 2>/dev/null | grep -qF v$(NFPM_VERSION) || \
		GOBIN="$(BIN)" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)
