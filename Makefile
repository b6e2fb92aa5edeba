# `make` builds the commands into bin/. docs/development.md lists the other targets.

.DEFAULT_GOAL := all
.PHONY: all plain test test-race test-peers lint lint-python python bench release

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
GO_LDFLAGS := -X github.com/ndlora/ndl/cmd/internal/cli.version=$(VERSION)
STATICCHECK := go run honnef.co/go/tools/cmd/staticcheck@v0.8.2

include cuda.mk
-include deploy/deploy.mk

all: plain twins

plain:
	go build -ldflags '$(GO_LDFLAGS)' -o bin/ ./cmd/...

test:
	go test ./...

# The packages where goroutines meet.
test-race:
	go test -race -short ./cluster/... ./coordinator/... ./worker/... ./infer/... ./serve/... ./monitor/... ./data/...
	go test -race -run 'Team|CoresDoNot|Progress' ./device/cpu

lint:
	@unformatted=$$(gofmt -l $$(git ls-files '*.go')); [ -z "$$unformatted" ] || { echo "run gofmt on: $$unformatted"; exit 1; }
	go vet ./...
	GOARCH=arm64 go vet ./device/cpu/...
	$(STATICCHECK) ./...

# The Python peers that ndl is compared with. Training needs none of them.
VENV ?= $(CURDIR)/build/python
PYTHON := $(VENV)/bin/python

python: $(VENV)/installed

$(VENV)/installed: scripts/requirements.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet uv
	$(PYTHON) -m uv pip install --quiet --requirements $<
	touch $@

lint-python: python
	$(VENV)/bin/ruff check $$(git ls-files '*.py')
	$(VENV)/bin/mypy $$(git ls-files '*.py' | grep -v /testdata/)

test-peers: python
	NDL_PYTHON=$(PYTHON) go test -run Peer ./...

bench: plain python
	PATH=$(CURDIR)/bin:$$PATH PYTHON=$(PYTHON) bench/all.sh

# An archive of the commands and the manual, for this system or for GOOS and GOARCH.
RELEASE := ndl-$(VERSION)-$(shell go env GOOS)-$(shell go env GOARCH)

release: all
	mkdir -p build
	tar --create --gzip --file build/$(RELEASE).tar.gz --transform 's,^,$(RELEASE)/,' bin docs sweeps README.md CHANGELOG.md
