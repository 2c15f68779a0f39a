name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 50
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade tests build the last release
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: sudo apt-get update && sudo apt-get install -y bubblewrap btrfs-progs xfsprogs bindfs postgresql qemu-user shellcheck
      - run: printf '%s\n' /usr/lib/postgresql/*/bin >>"$GITHUB_PATH"
      # As root, so that the tests on loop devices, of mounted volumes and of other users' files run too.
      - run: sudo env "PATH=$PATH" .ci/run

  # The runner's image has kind, minikube and kubectl.
  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - context: kind-kind
            # Two workers, so that a volume can be moved.
            start: >-
              echo '{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, nodes: [{role: control-plane}, {role: worker}, {role: worker}]}' |
              kind create cluster --config - --wait 5m && kind load image-archive out/image.tar
          - context: minikube
            start: minikube start && minikube image load out/image.tar && minikube addons disable storage-provisioner
    name: smoke (${{ matrix.context }})
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: make image
      - run: ${{ matrix.start }}
      - run: make smoke CONTEXT=${{ matrix.context }}
      - run: out/storage-provisioner install --context ${{ matrix.context }} --image localhost/storage-provisioner:dev --sized-volumes --timeout 5m
      - run: make smoke CONTEXT=${{ matrix.context }}
