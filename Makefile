# component-base parses the version when the program starts, so it must be a semantic one.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*.[0-9]*.[0-9]*' --dirty 2>/dev/null || echo v0.0.0-dev)
COMMIT ?= $(shell git rev-parse -q --verify HEAD 2>/dev/null)
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
IMAGE ?= localhost/storage-provisioner:dev
# OWNER/NAME on GitHub. Every address in a release comes from it, and the release workflow sets it.
REPOSITORY ?= storageprovisioner/storage-provisioner
HOMEPAGE := https://github.com/$(REPOSITORY)
# The krew manifest expects the release's files here.
RELEASE_URL ?= $(HOMEPAGE)/releases/download/$(VERSION)
ROUNDS ?= 3
KILLS ?= 500
FUZZTIME ?= 1m
BENCH ?= Floor ScaleOfVolumes ScaleOfTrash ScaleOfRestores ScaleOfPods ScaleOfRest Doctor Measuring SizedClaims SizedIO \
	ScaleOfMounts Transfers RealData ManyVolumes Fence
OLDEST_KUBERNETES := 1.29.4
NEWEST_KUBERNETES = $(patsubst v%,%,$(shell go list -C $(NODE) -m -f '{{.Version}}' k8s.io/kubernetes))
RELEASED := c7cf0e6f6d00f8cab36c344b1114501598d87ebd cb6b7196ef3420ff4635511860e489401b15de87

export GOFLAGS := -trimpath -buildvcs=false
export CGO_ENABLED := 0
export VERSION COMMIT SOURCE_DATE_EPOCH IMAGE REPOSITORY HOMEPAGE RELEASE_URL
STAMP := -X k8s.io/component-base/version.gitVersion=$(VERSION) -X k8s.io/component-base/version.gitCommit=$(COMMIT)

# These flags only save bytes, so only what is shipped has them. Without inlining the binary is a tenth smaller,
# and only compression is much slower for it.
LDFLAGS := -s -w -funcalign=4 $(STAMP)
build image release push: GOFLAGS += -gcflags=all=-l -gcflags=github.com/klauspost/...=

E2E_DIR := ./storage-provisioner/e2e
NODE := $(E2E_DIR)/node
UNIT := ./addons/... ./images/... ./scripts/... ./storage-provisioner/generate ./storage-provisioner/internal/...
BASICS := $(E2E_DIR)/basics
# Each of these packages starts a control plane. The longest come first, so that the last ones end together.
LONGEST := $(addprefix $(E2E_DIR)/,trash nodes snapshots mounts claims copies install upgrade faults)
APART := $(BASICS) $(E2E_DIR)/release $(E2E_DIR)/benchmarks
SUBJECTS := $(LONGEST) $(filter-out $(LONGEST) $(APART),$(patsubst %/main_test.go,%,$(wildcard $(E2E_DIR)/*/main_test.go)))
SHARDS ?= 4
# `make e2e-oldest` runs the tests that use the most of Kubernetes: its APIs, its scheduler and its volume controller.
ON_OLDEST := ^TestAddon(InstallUpgrade|ByHelm$$|SizedVolumes|OnThreeNodes|AfterANode|Expands|Reclaims|SendsClones|DoesNotRace|ServesTheManual)|^TestPlacementOfABurst

QEMU := "$(CURDIR)/.tools/bin/qemu-aarch64"
SCRIPTS := .ci/run $(filter-out scripts/slim %.go,$(wildcard scripts/*))

# gotestsum ends by naming the tests that were skipped or have failed. E2E says that make has built what the tests run.
GO_TEST = E2E=1 .tools/bin/gotestsum --format-hide-empty-pkg --jsonfile out/results/$@.json -- -count=1 -vet=off -timeout 30m
E2E_TEST = $(GO_TEST) -p $(SHARDS) -parallel 8
SOME_RAN = @grep -q '"Test":' out/results/$@.json || { echo 'The pattern matches no test of make $@.' >&2; exit 1; }

.PHONY: version-check generate build image release push deploy smoke demo test test-full test-rest unit race exhaustive arm64 \
	e2e e2e-subjects e2e-oldest e2e-newest e2e-release test-build released node test-tools e2e-tools all-tools \
	soak fuzz bench bench-once bench-clone lint clean

version-check:
	@echo "$$VERSION" | grep -Eq '^v(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}([-+][0-9A-Za-z.+-]+)?$$' || \
		{ echo "VERSION must look like v1.2.3, not $$VERSION" >&2; exit 1; }

# This writes the reference, the kustomize overlays and most of the chart. A unit test fails when they are stale.
generate:
	go run ./storage-provisioner/generate

build: version-check
	@echo "==> Building out/storage-provisioner (a first build takes a minute or two)"
	@scripts/build out/storage-provisioner -ldflags '$(LDFLAGS)'

# The image is for Linux and GOARCH. out/storage-provisioner stays one that runs here, as on a Mac.
image:
	@$(MAKE) --no-print-directory build GOOS= GOARCH=
	@GOOS=linux scripts/build out/image/storage-provisioner -ldflags '$(LDFLAGS)'
	@echo "==> Packing out/image.tar as $$IMAGE"
	@GOOS= GOARCH= go run ./images -tag "$$IMAGE" -version '$(VERSION)' -revision '$(COMMIT)' -created '$(SOURCE_DATE_EPOCH)' \
		-source '$(HOMEPAGE)' save out/image.tar out/image/storage-provisioner

release: version-check
	@LDFLAGS='$(LDFLAGS)' scripts/release files

push: version-check
	@[ '$(origin IMAGE)' != file ] || { echo 'Say where to, as in: make push IMAGE=registry.example.com/storage-provisioner:v1' >&2; exit 1; }
	@LDFLAGS='$(LDFLAGS)' scripts/release push

# The script builds the image itself, once it knows the nodes' architecture.
deploy: version-check
	@scripts/deploy

smoke: build
	@scripts/smoke

demo: build
	@scripts/demo

test: test-tools
	@rm -rf out/results
	$(E2E_TEST) $(BASICS) $(UNIT)

test-full: test
	@$(MAKE) --no-print-directory test-rest

# The end-to-end tests take one job, and the other targets take turns in the second.
test-rest: all-tools
	@status=0; \
	$(MAKE) --no-print-directory --jobs 2 --output-sync --keep-going \
		$(addprefix --assume-old=,version-check build e2e-tools all-tools) \
		e2e-subjects release race exhaustive arm64 lint e2e-release e2e-oldest bench-once demo || status=$$?; \
	echo '==> All tests'; .tools/bin/gotestsum --format none --raw-command -- cat out/results/*.json; \
	exit $$status

unit:
	[ "$$(uname -s)" != Linux ] || scripts/tools helm btrfs xfs fuse archivers
	go test $(UNIT)

# This leaves out the slow tests that only repeat the steps of the others, which `make test` has run.
race: e2e-tools
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(GO_TEST) -race -skip 'WorksOnFUSE|CrashAtEveryStep|RandomLives|^TestChart' $(UNIT)

exhaustive: e2e-tools
	$(GO_TEST) -tags exhaustive -run TestNoStateBreaksARuleForData ./storage-provisioner/internal/agent/lifecycle
	$(SOME_RAN)

arm64: all-tools
	GOARCH=arm64 STORE_TEST_EMULATOR=$(QEMU) $(GO_TEST) -exec $(QEMU) \
		$(addprefix ./storage-provisioner/internal/disk/,store safefs image archive)

test-build: version-check
	@scripts/build out/test/storage-provisioner -tags testbuild -ldflags '$(STAMP)'

# The tests upgrade from these releases.
released:
	@set -e; for commit in $(RELEASED); do scripts/build-released $$commit; done

# The stand-in for a node is a module of its own, since it imports k8s.io/kubernetes.
node:
	go build -C $(NODE) -o "$(CURDIR)/out/node" .

test-tools: test-build node
	scripts/tools gotestsum cluster sandbox helm btrfs xfs fuse archivers

e2e-tools: test-tools image released
	CGO_ENABLED=1 go build -race -tags testbuild -o out/test/storage-provisioner-race ./storage-provisioner
	scripts/tools postgres prometheus snapshots

# Two fetches at once would share one package cache, so test-rest makes this target before it starts its jobs.
all-tools: e2e-tools
	scripts/tools qemu krew fio lint

e2e: e2e-tools
	$(E2E_TEST) -run '$(RUN)' $(SUBJECTS) $(BASICS)
	$(SOME_RAN)

e2e-subjects: e2e-tools
	$(E2E_TEST) $(SUBJECTS)

e2e-oldest: ON_VERSION = KUBERNETES_VERSION=$(OLDEST_KUBERNETES) TOOLS_DIR="$(CURDIR)/.tools/$(OLDEST_KUBERNETES)"
e2e-oldest: e2e-tools
	$(ON_VERSION) scripts/tools cluster
	$(ON_VERSION) $(E2E_TEST) -run '$(or $(RUN),$(ON_OLDEST))' $(SUBJECTS) $(BASICS)
	$(SOME_RAN)

# This is not in the full suite, because it first builds the control plane, which takes minutes.
e2e-newest: ON_VERSION = KUBERNETES_VERSION=$(NEWEST_KUBERNETES) TOOLS_DIR="$(CURDIR)/.tools/$(NEWEST_KUBERNETES)"
e2e-newest: e2e-tools
	$(ON_VERSION) PATH="$(CURDIR)/.tools/bin:$$PATH" scripts/tools source
	$(ON_VERSION) $(E2E_TEST) -run '$(RUN)' $(SUBJECTS) $(BASICS)

e2e-release: all-tools release
	$(E2E_TEST) $(E2E_DIR)/release

# The fault runs of `make e2e` at length, its tests of a large trash with four times as much, and every smoke check. SEED=n makes other choices.
soak: e2e-tools
	KILLS=$(KILLS) SEED=$(SEED) TRASHED=20000 SMOKE=. $(GO_TEST) -p 1 -timeout 4h \
		-run '^TestFaultRun|LargeTrash|^TestSmokeChecksPass' $(SUBJECTS)

# By default Go spends up to a minute on shrinking each input that reaches new code, which leaves no time to try others.
fuzz:
	go test -run '^$$' -fuzz FuzzRecord -fuzztime $(FUZZTIME) -fuzzminimizetime 0 ./storage-provisioner/internal/disk/store
	go test -run '^$$' -fuzz FuzzParameters -fuzztime $(FUZZTIME) -fuzzminimizetime 0 ./storage-provisioner/internal/model/volume
	go test -run '^$$' -fuzz FuzzUnpack -fuzztime $(FUZZTIME) -fuzzminimizetime 0 ./storage-provisioner/internal/disk/archive

# This needs root. Its mounts and loop devices end with the mount namespace.
bench-clone:
	scripts/tools btrfs
	STORE_TEST_SANDBOX=1 unshare --mount go test -count=1 -timeout 60m -v -run '^$$' -bench 'Clone/$(ONLY)' -benchtime $(ROUNDS)x ./storage-provisioner/internal/disk/store

# Each benchmark gets a cluster of its own. Those of scale and ManyVolumes grow theirs, so they have one round.
# Transfers, RealData and Fence count their own rounds. The pattern ends in $, since one name can begin another.
bench: image node released
	scripts/tools cluster sandbox xfs postgres fio
	set -e; for name in $(BENCH); do \
		case $$name in Scale*|ManyVolumes|Transfers|RealData|Fence) rounds=1 ;; *) rounds=$(ROUNDS) ;; esac; \
		E2E=1 ROUNDS=$(ROUNDS) go test -count=1 -timeout 60m -v -run '^$$' -bench "$$name\$$" -benchtime $${rounds}x $(E2E_DIR)/benchmarks; \
	done

# This shows only that each benchmark still runs.
bench-once: all-tools
	[ "$$(id -u)" != 0 ] || sandbox='env STORE_TEST_SANDBOX=1 unshare --mount'; \
	E2E=1 SMALLEST=1 $$sandbox go test -count=1 -vet=off -v -run '^$$' -bench . -benchtime 1x \
		$(E2E_DIR)/benchmarks $(addprefix ./storage-provisioner/internal/,agent/leader disk/store)

# A cache that is shared with another checkout names that one's files, and their nolint comments are then missed.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/out/lint-cache
lint:
	scripts/tools lint
	go vet -tags exhaustive ./...
	go vet -C $(NODE) ./...
	.tools/bin/golangci-lint run
	cd $(NODE) && "$(CURDIR)/.tools/bin/golangci-lint" run
	.tools/bin/shellcheck $(SCRIPTS)
	.tools/bin/actionlint -shellcheck .tools/bin/shellcheck

clean:
	scripts/cluster down
	rm -rf out .tools
