# component-base parses the version when the program starts, so it must be a semantic one.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*.[0-9]*.[0-9]*' --dirty 2>/dev/null || echo v0.0.0-dev)
COMMIT ?= $(shell git rev-parse -q --verify HEAD 2>/dev/null)
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
IMAGE ?= localhost/storage-provisioner:dev
# The krew manifest expects the release's files here.
RELEASE_URL ?= https://github.com/storageprovisioner/storage-provisioner/releases/download/$(VERSION)
ROUNDS ?= 3
KILLS ?= 500
FUZZTIME ?= 1m
BENCH ?= Floor ScaleOfVolumes ScaleOfTrash ScaleOfRestores ScaleOfPods Doctor Measuring SizedClaims SizedIO ScaleOfMounts Transfers
OLDEST_KUBERNETES := 1.29.4
NEWEST_KUBERNETES = $(patsubst v%,%,$(shell go list -C $(NODE) -m -f '{{.Version}}' k8s.io/kubernetes))
RELEASED := c7cf0e6f6d00f8cab36c344b1114501598d87ebd cb6b7196ef3420ff4635511860e489401b15de87

# Without inlining the binary is a tenth smaller, and it spends its time waiting anyway.
# Every target shares these flags, so that the dependencies are compiled once.
export GOFLAGS := -trimpath -buildvcs=false -gcflags=all=-l
export CGO_ENABLED := 0
export VERSION COMMIT SOURCE_DATE_EPOCH IMAGE RELEASE_URL
LDFLAGS := -s -w -funcalign=4 -X k8s.io/component-base/version.gitVersion=$(VERSION) -X k8s.io/component-base/version.gitCommit=$(COMMIT)

# `make e2e-oldest` runs the tests that use the most of Kubernetes: its APIs, its scheduler and its volume controller.
ON_OLDEST := ^TestAddon(InstallUpgrade|ByHelm$$|SizedVolumes|OnThreeNodes|AfterANode|Expands|Reclaims|SendsClones|DoesNotRace|ServesTheManual)|^TestPlacementOfABurst

QEMU := "$(CURDIR)/.tools/bin/qemu-aarch64"
E2E := ./storage-provisioner/e2e
NODE := $(E2E)/node
SCRIPTS := .ci/run $(filter-out scripts/slim,$(wildcard scripts/*))

.PHONY: version-check build image release cross push smoke demo test unit arm64 e2e e2e-oldest e2e-newest e2e-release released node e2e-tools soak fuzz bench bench-clone lint clean
.NOTPARALLEL:

version-check:
	@echo "$$VERSION" | grep -Eq '^v(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}([-+][0-9A-Za-z.+-]+)?$$' || \
		{ echo "VERSION must look like v1.2.3, not $$VERSION" >&2; exit 1; }

build: version-check
	@echo "==> Building out/storage-provisioner (a first build takes a minute or two)"
	@scripts/build out/storage-provisioner -ldflags '$(LDFLAGS)'

# The image is for Linux and GOARCH. out/storage-provisioner stays one that runs here, as on a Mac.
image:
	@$(MAKE) --no-print-directory build GOOS= GOARCH=
	@GOOS=linux scripts/build out/image/storage-provisioner -ldflags '$(LDFLAGS)'
	@echo "==> Packing out/image.tar as $$IMAGE"
	@GOOS= GOARCH= go run ./images -tag "$$IMAGE" -version '$(VERSION)' -revision '$(COMMIT)' -created '$(SOURCE_DATE_EPOCH)' \
		save out/image.tar out/image/storage-provisioner

release: version-check
	@LDFLAGS='$(LDFLAGS)' scripts/release files

cross: version-check
	@LDFLAGS='$(LDFLAGS)' scripts/release compile

push: version-check
	@[ '$(origin IMAGE)' != file ] || { echo 'Say where to, as in: make push IMAGE=registry.example.com/storage-provisioner:v1' >&2; exit 1; }
	@LDFLAGS='$(LDFLAGS)' scripts/release push

smoke: build
	@scripts/smoke

demo: build
	@scripts/demo

test: unit e2e e2e-oldest e2e-release arm64

# CI runs this and arm64 at a low priority, so they may take longer than go test allows by default.
unit:
	[ "$$(uname -s)" != Linux ] || scripts/tools btrfs xfs fuse
	CGO_ENABLED=1 go test -timeout 30m -race $$(go list ./... | grep -v /e2e)
	[ "$$(uname -s)" != Linux ] || go test -run TestNoStateBreaksARuleForData ./storage-provisioner/internal/agent/lifecycle

arm64:
	scripts/tools qemu
	GOARCH=arm64 STORE_TEST_EMULATOR=$(QEMU) go test -timeout 30m -exec $(QEMU) $(addprefix ./storage-provisioner/internal/,store safefs backend archive)

# The tests upgrade from these releases.
released:
	@set -e; for commit in $(RELEASED); do scripts/build-released $$commit; done

# The stand-in for a node is a module of its own, since it imports k8s.io/kubernetes.
node:
	go build -C $(NODE) -ldflags '-s -w' -o "$(CURDIR)/out/node" .

e2e-tools: image released node
	scripts/tools cluster sandbox helm xfs fuse postgres prometheus

e2e: e2e-tools
	go test -count=1 -timeout 60m -v -run '$(RUN)' -skip '^TestShipped' $(E2E)

e2e-oldest: e2e-tools
	KUBERNETES_VERSION=$(OLDEST_KUBERNETES) TOOLS_DIR=$(CURDIR)/.tools/$(OLDEST_KUBERNETES) \
		go test -count=1 -timeout 20m -v -run '$(or $(RUN),$(ON_OLDEST))' $(E2E)

# This is not in `make test`, because it first builds the control plane, which takes minutes.
e2e-newest: ON_NEWEST = KUBERNETES_VERSION=$(NEWEST_KUBERNETES) TOOLS_DIR="$(CURDIR)/.tools/$(NEWEST_KUBERNETES)"
e2e-newest: e2e-tools
	$(ON_NEWEST) PATH="$(CURDIR)/.tools/bin:$$PATH" scripts/tools source
	$(ON_NEWEST) go test -count=1 -timeout 60m -v -run '$(RUN)' -skip '^TestShipped' $(E2E)

e2e-release: e2e-tools release
	scripts/tools qemu krew
	go test -count=1 -timeout 20m -v -run '^TestShipped' $(E2E)

# The fault runs of `make e2e` at length, its tests of a large trash with four times as much, and every smoke check. SEED=n makes other choices.
soak: e2e-tools
	KILLS=$(KILLS) SEED=$(SEED) TRASHED=20000 SMOKE=. go test -count=1 -timeout 4h -v -run '^TestFaultRun|LargeTrash|^TestSmokeChecksPass' $(E2E)

# By default Go spends up to a minute on shrinking each input that reaches new code, which leaves no time to try others.
fuzz:
	go test -run '^$$' -fuzz FuzzRecord -fuzztime $(FUZZTIME) -fuzzminimizetime 0 ./storage-provisioner/internal/store
	go test -run '^$$' -fuzz FuzzParameters -fuzztime $(FUZZTIME) -fuzzminimizetime 0 ./storage-provisioner/internal/volume
	go test -run '^$$' -fuzz FuzzUnpack -fuzztime $(FUZZTIME) -fuzzminimizetime 0 ./storage-provisioner/internal/archive

# This needs root. Its mounts and loop devices end with the mount namespace.
bench-clone:
	scripts/tools btrfs
	STORE_TEST_SANDBOX=1 unshare --mount go test -count=1 -timeout 60m -v -run '^$$' -bench 'Clone/$(ONLY)' -benchtime $(ROUNDS)x ./storage-provisioner/internal/store

# Each benchmark gets a cluster of its own. Those of scale grow theirs, so they have one round. Transfers counts its own rounds.
bench: image node
	scripts/tools cluster sandbox xfs postgres fio
	set -e; for name in $(BENCH); do \
		case $$name in Scale*|Transfers) rounds=1 ;; *) rounds=$(ROUNDS) ;; esac; \
		ROUNDS=$(ROUNDS) go test -count=1 -timeout 60m -v -run '^$$' -bench $$name -benchtime $${rounds}x $(E2E); \
	done

# A cache that is shared with another checkout names that one's files, and their nolint comments are then missed.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/out/lint-cache
lint:
	scripts/tools lint
	go vet ./...
	go vet -C $(NODE) ./...
	.tools/bin/golangci-lint run
	cd $(NODE) && "$(CURDIR)/.tools/bin/golangci-lint" run
	.tools/bin/shellcheck $(SCRIPTS)
	.tools/bin/actionlint -shellcheck .tools/bin/shellcheck

clean:
	scripts/cluster down
	rm -rf out .tools
