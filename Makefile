# "make test" needs only Go. docs/testing.md says what the other targets need.

MODULES := . test examples/provider hack/image
# Tests build programs, which Go's test cache cannot see. The first run may also build a control plane.
# Many tests mostly wait, so more packages run at once than there may be cores.
TESTFLAGS ?= -count=1 -timeout=60m -p=4
BENCH ?= .

# $(call each,COMMAND) runs a command in every module, and fails if any run did.
each = @failed=; for module in $(MODULES); do echo "$$module: $(1)"; (cd $$module && $(1)) || failed=1; done; test -z "$$failed"

.PHONY: build test vet lint tidy generate bench oracle

build:
	go build -o bin/ ./cmd/...

test:
	$(call each,go test $(TESTFLAGS) ./...)

vet:
	$(call each,go vet ./...)

# The linter caches findings with their paths, and misjudges those that another checkout left.
lint: export GOLANGCI_LINT_CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/davit-ci/lint$(CURDIR)
lint:
	$(call each,golangci-lint run --config $(CURDIR)/.golangci.yml ./...)

# The other modules follow the root's versions, so run this after any change to go.mod.
tidy:
	$(call each,go mod tidy)

generate:
	cd proto && buf generate
	go test ./internal/providerpolicy ./internal/flags ./internal/telemetry -update

bench:
	go test -run '^$$' -bench '$(BENCH)' -benchmem -timeout=60m ./...

oracle:
	cd test && go test -count=1 -timeout=60m -v -run Agrees ./oracle -pairs 1000000

.PHONY: image newest-scheduler release rig

# docs/rig.md describes these.
BIN = bin/davit
FLAGS =
SCALE =
SCENARIOS = $(if $(SCALE),,test/rig/scenarios/cost-*.yaml)
RIGFLAGS =

rig:
	go build -o bin/ ./cmd/davit
	go build -C test -o $(CURDIR)/.tools/rig ./rig
	.tools/rig -bin '$(BIN)' -flags '$(FLAGS)' $(if $(SCALE),-scale $(SCALE)) $(RIGFLAGS) $(SCENARIOS)

# The tests of placement hints, on the scheduler of the test module's Kubernetes, which needs an API server as new.
newest-scheduler:
	go build -C test -o $(CURDIR)/.tools/newest/ k8s.io/kubernetes/cmd/kube-scheduler k8s.io/kubernetes/cmd/kube-apiserver
	cd test && go test $(TESTFLAGS) ./e2e -run 'Hint|Held|MidHold' -programs $(CURDIR)/.tools/newest

release:
	hack/release "$$VERSION"

# To the registry that PUSH names, or else to a file.
image:
	hack/release "$$VERSION" $(if $(PUSH),--push "$$PUSH",--write "dist/davit_$${VERSION}_image.tar")
