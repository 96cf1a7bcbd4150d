PKG ?= ./...
FUZZTIME ?= 30s
SOAK ?= 20m
SOAK_TIMEOUT ?= 40m

LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)
# Without it, each package of tests would link the program for itself.
RACE_BINARY := .tools/tiercache-race

.PHONY: help build servers test test-newest test-clients soak fuzz lint vet bench ci
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' Makefile

build: ## Build ./tiercache, without cgo
	CGO_ENABLED=0 go build -trimpath -o tiercache ./cmd/tiercache

servers: ## Install whichever of Redis, Postgres, MariaDB and PgBouncer is missing
	@scripts/install-deps servers

# -count=1, since the test cache cannot see that the e2e packages run the program.
test: ## Install what is missing, then run the tests with the race detector (PKG=./conf narrows it)
	@scripts/install-deps servers browser alerts race
	go build -buildvcs=false -race -o $(RACE_BINARY) ./cmd/tiercache
	TIERCACHE_TEST_BINARY="$(CURDIR)/$(RACE_BINARY)" go test -race -count=1 $(PKG)

test-newest: ## Run the loader and watch tests on Oracle's MySQL and the newest Postgres (needs micromamba)
	@scripts/install-deps servers race
	bin=$$(scripts/install-newest) && PATH="$$bin:$$PATH" TIERCACHE_TEST_MYSQLD="$$bin/mysqld" \
		go test -race -count=1 -tags newest ./loader/... ./e2e/watch

test-clients: ## Run real clients and frameworks on Redis and through nodes, across faults
	@scripts/install-deps servers clients
	e2e/clients/install
	go test -count=1 -p 1 -timeout 20m -tags clients -v ./e2e/clients/...

soak: servers ## Run random faults against a cluster for SOAK (20m)
	go test ./e2e/faults -run TestSoak -timeout $(SOAK_TIMEOUT) -v -args -soak $(SOAK)

fuzz: ## Run each fuzz target for FUZZTIME (30s)
	@scripts/fuzz $(FUZZTIME) $(PKG)

lint: $(LINT) ## Lint the code and its tests (PKG=./conf/... narrows it)
	$(LINT) run --build-tags clients,newest $(PKG)

vet: ## Run go vet
	go vet -tags clients,newest $(PKG)

bench: servers ## Measure tiercache beside Redis (ARGS are passed on)
	go run ./bench $(ARGS)

ci: build vet lint test test-newest test-clients ## Run everything that CI runs

$(LINT):
	GOBIN="$(CURDIR)/.tools" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv .tools/golangci-lint $@
