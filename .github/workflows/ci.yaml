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
    timeout-minutes: 70
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade tests build the last release
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: sudo apt-get update && sudo apt-get install -y bubblewrap btrfs-progs xfsprogs bindfs postgresql fio qemu-user shellcheck
      - name: Install Prometheus, without a running service
        run: |
          # The trailing hyphen leaves out a recommended package that would start a second service.
          sudo apt-get install -y prometheus prometheus-node-exporter-
          sudo systemctl disable --now prometheus.service
          prometheus --version
          promtool --version
      - run: printf '%s\n' /usr/lib/postgresql/*/bin >>"$GITHUB_PATH"
      # The checkout is below the runner's home directory, which has the mode 0750. Some tests run programs from the
      # checkout in a user namespace or without capabilities, where root cannot enter another user's directory.
      - run: chmod o+x "$HOME"
      # As root, so that the tests on loop devices, of mounted volumes and of other users' files run too.
      - run: sudo env "PATH=$PATH" .ci/run

  # The runner's image has kind, minikube and kubectl.
  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - context: kind-kind
            options: --take-over local-path
          - context: minikube
            options: ""
    name: smoke (${{ matrix.context }})
    defaults:
      run:
        shell: bash # with pipefail
    env:
      CONTEXT: ${{ matrix.context }}
      IMAGE: localhost/storage-provisioner:dev
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: make image
      - name: Start kind with three nodes that share a directory
        if: matrix.context == 'kind-kind'
        run: |
          sudo mkdir /srv/kind-shared
          kind create cluster --wait 5m --config - <<YAML
          kind: Cluster
          apiVersion: kind.x-k8s.io/v1alpha4
          nodes:
            - {role: control-plane, extraMounts: [{hostPath: /srv/kind-shared, containerPath: /var/shared}]}
            - {role: worker, extraMounts: [{hostPath: /srv/kind-shared, containerPath: /var/shared}]}
            - {role: worker, extraMounts: [{hostPath: /srv/kind-shared, containerPath: /var/shared}]}
          YAML
          kind load image-archive out/image.tar
      - name: Start minikube with one node
        if: matrix.context == 'minikube'
        run: |
          minikube start
          minikube image load out/image.tar
          # That command exits with 0 even when it fails.
          images=$(minikube image ls)
          if ! grep -Fx "$IMAGE" <<<"$images"; then
            echo "::error::minikube image load did not load $IMAGE. The node has these images: ${images//$'\n'/ }"
            exit 1
          fi
          minikube addons disable storage-provisioner
          minikube ssh -- sudo mkdir -p /var/shared
      - name: Test the default installation
        run: make smoke | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Turn on the optional features
        run: >-
          out/storage-provisioner install --context "$CONTEXT" --image "$IMAGE" --timeout 5m
          --sized-volumes --shared-root /var/shared --listen :9810 ${{ matrix.options }}
      - name: Test the optional features
        run: make smoke | tee -a "$GITHUB_STEP_SUMMARY"
