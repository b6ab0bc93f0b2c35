# "make help" lists the targets. Pinned tools are installed on first use, outside
# the checkout; see docs/development.md.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BINDIR ?= $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)
DIST ?= dist

# The same flags everywhere, so that every target shares one build cache. gRPC's
# unused trace pages bring in html/template, whose reflection keeps the linker from
# dropping unused methods; without them the agent is a quarter smaller.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath -buildvcs=false -tags=grpcnotrace

LDFLAGS = -X github.com/sluice/sluice/internal/base/version.version=$(VERSION)
MODULES := . deploy/release test/bench/libdrain
GATEWAY := internal/server/gateway
CLUSTER := etcd kwok kube-apiserver kube-controller-manager kube-scheduler kubectl
# What needs real kubelets is behind a build tag, which keeps it out of "make test".
REAL_NODES := -tags=grpcnotrace,realnodes
# So is what needs a browser.
BROWSER_TAGS := -tags=grpcnotrace,browser

# $(call with,TOOL...) installs the tools and puts them on the PATH of the rest of the line.
with = tools="$$(go run ./test/toolchain/cmd/toolchain $(1))" && export PATH="$$tools:$$PATH" &&
release = go run -C deploy/release . -source "$(CURDIR)" -out "$(abspath $(DIST))" -version "$(VERSION)" -platforms "$(PLATFORMS)"

.PHONY: build install demo dev test test-http test-browser test-nodes screenshot lint generate check-generated tools image dist bench chaos rollout-faults predictions bench-fleet bench-scale bench-traffic bench-spot node-tools clean help

build: ## Write the three programs to bin/
	go build -ldflags "$(LDFLAGS)" -o bin/ ./cmd/...

install: ## Install them, and the kubectl plugin, into BINDIR (by default Go's)
	go build -ldflags "$(LDFLAGS)" -o "$(BINDIR)/" ./cmd/...
	ln -sf sluice "$(BINDIR)/kubectl-sluice"

demo: ## Drain and delete a node of a local cluster, and roll a pool
	@echo "Building the demo; the first time takes some minutes."
	@go build -o bin/test/ ./test/demo && exec bin/test/demo

dev: ## Leave that cluster, the server, its console and the agent running, to try things
	@echo "Building the demo; the first time takes some minutes."
	@go build -o bin/test/ ./test/demo && exec bin/test/demo -stay

# The packages under test/ run whole stacks, so they take turns. Tests mostly wait,
# so several of a package run at once. Go's result cache cannot see the programs
# that the tests build, hence -count=1.
race = CGO_ENABLED=1 go test -race -count=1 -parallel 8 -timeout 20m $(ARGS)
# Go's race detector can crash if two threads fire timers of one synctest bubble at once
# (https://go.dev/issue/78156), so the packages that rely on that fake clock get one thread.
FAKE_CLOCK := ./agent ./client ./examples/backend ./handlers/policy ./internal/base/transport ./internal/cli \
	./internal/cli/conformance ./internal/cli/local ./internal/cli/view ./internal/server/console ./internal/server/web
test: tools ## Run every test that needs neither root nor a browser, with the race detector (PKG and ARGS narrow it)
	CGO_ENABLED=1 go build -race ./...
ifdef PKG
	$(race) -p 1 $(PKG)
else
	$(race) -p 2 -cpu 1 $(FAKE_CLOCK)
	$(race) -p 2 $$(go list ./... | grep -v /sluice/test/ | grep -vxF "$$(go list $(FAKE_CLOCK))")
	$(race) -p 1 ./test/...
endif

test-http: tools ## Run the commands of docs/http.md against a real stack (needs curl and python3)
	go test -tags=grpcnotrace,curl -count=1 -parallel 4 -timeout 10m ./test/curl $(ARGS)

# No race detector: it would compile Chromium's protocol a second time.
test-browser: tools ## Use the console in headless Chromium, which has to be on PATH (ARGS narrows it)
	go test $(BROWSER_TAGS) -count=1 -parallel 8 -timeout 10m ./test/browser $(ARGS)

screenshot: ## Take docs/console.png again
	@go build $(BROWSER_TAGS) -o bin/test/ ./test/browser/cmd/screenshot && exec bin/test/screenshot

# No race detector: what runs here is the image, and the tests count milliseconds.
test-nodes: node-tools ## Run the image and the charts on real kubelets (Linux and root; ARGS narrows it)
	go test $(REAL_NODES) -count=1 -p 1 -timeout 20m ./test/nodecluster ./test/traffic ./test/nodes $(ARGS)

lint: ## Compile, vet and lint every module, and check the API's style
	@$(call with,buf) set -x && buf lint && buf format --diff --exit-code
	@$(call with,golangci-lint) for module in $(MODULES); do ( \
		set -x && cd $$module && go mod tidy -diff && go vet $(REAL_NODES),browser,curl ./... && golangci-lint run --config "$(CURDIR)/.golangci.yml" \
	) || exit; done
	cd test/toolchain/etcd && go mod tidy -diff

# The baseline is the API as last generated. It is only replaced by one that is
# compatible with it, so no series of changes can break a client.
generate: ## Regenerate the API's Go code, its OpenAPI file and the plain manifests
	@$(call with,buf protoc-gen-go protoc-gen-go-grpc protoc-gen-grpc-gateway protoc-gen-openapiv2) set -x && \
		buf breaking --against proto/baseline.binpb && buf build --exclude-source-info -o proto/baseline.binpb && \
		rm -f proto/sluice/v1/*.pb.go $(GATEWAY)/sluicev1/*.pb.gw.go && buf generate
	@$(call with,helm) set -x && deploy/render.sh deploy/agent

check-generated: ## Fail if "make generate" changes anything
	@before="$$(mktemp -d)" && trap 'rm -rf "$$before"' EXIT && cp -R proto $(GATEWAY) deploy/agent "$$before" && $(MAKE) generate && \
		{ diff -ru "$$before/proto" proto && diff -ru "$$before/gateway" $(GATEWAY) && diff -ru "$$before/agent" deploy/agent || \
		{ echo "Generated files were stale. They have been rewritten: commit them." >&2; exit 1; }; }

tools: ## Install what the tests need
	@$(call with,$(CLUSTER) grpcurl helm) true

node-tools:
	@[ "$$(uname -s)" = Linux ] && [ "$$(id -u)" = 0 ] || { echo "Real nodes need Linux and root: see docs/development.md." >&2; exit 1; }
	@$(call with,$(filter-out kwok,$(CLUSTER)) grpcurl helm kubelet containerd) true

image: PLATFORMS ?= linux/amd64,linux/arm64
image: ## Write the container image to dist/ as an OCI archive, with no Docker
	$(release) image

dist: PLATFORMS ?= linux/amd64,linux/arm64,darwin/amd64,darwin/arm64
dist: ## Write release archives and their checksums to dist/
	$(release) archives

bench: ## Compare drains with kubectl's (ARGS=-h lists the options)
	@go build -o bin/test/ ./test/bench && exec bin/test/bench $(ARGS)

bench-fleet: ## Load the server with 10,000 clusters, on both databases (ARGS=-h lists the options)
	@go build -o bin/test/ ./test/fleet && exec bin/test/fleet $(ARGS)

bench-scale: ## Measure the agent on 5,000 nodes, and the server with 10,000 waiting actions
	@go build -o bin/test/ ./test/bench ./test/fleet && bin/test/bench -large && exec bin/test/fleet backlog

bench-traffic: node-tools ## Count the requests that each way to drain loses (Linux and root; ARGS=-h lists the options)
	@go build $(REAL_NODES) -o bin/test/ ./test/traffic/cmd/traffic && exec bin/test/traffic $(ARGS)

bench-spot: node-tools ## Count what a 30 s spot notice costs, with Sluice and with kubectl (Linux and root)
	go test $(REAL_NODES) -run '^$$' -bench SpotNotice -benchtime 1x -timeout 20m ./test/nodes

chaos: SEED ?= 1
chaos: ## Send 300 actions through kills and broken links (SEED, WITHOUT; see docs/agent.md)
	go test ./test/chaos -count=1 -v -timeout 15m -run TestChaos -args -seed=$(SEED) -actions=300 -rounds=3 -groups=8 -without=$(WITHOUT)

rollout-faults: SEEDS ?= 1 2 3 4 5
rollout-faults: ## Kill the server, the agent and the hook's runner during rollouts (SEEDS; see docs/rollouts.md)
	for seed in $(SEEDS); do go test ./test/rollouts -count=1 -v -timeout 15m -run SurviveKills -args -seed=$$seed -nodes=6 -faults=30 || exit; done

predictions: SEED ?= 1
predictions: ## Compare 200 random plans with the real drains (SEED; see docs/predictions.md)
	go test ./test/predictions -count=1 -v -timeout 30m -args -seed=$(SEED) -scenes=200

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile
