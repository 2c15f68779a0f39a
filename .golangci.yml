version: "2"
run:
  build-tags: [exhaustive]
linters:
  default: standard
  enable:
    [bodyclose, copyloopvar, depguard, errorlint, gocritic, lll, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    lll: {line-length: 120, tab-width: 4}
    # The top folders of internal/ say where code runs, and so what it may import. Any of them may import timers.
    depguard:
      rules:
        model:
          files: ['**/internal/model/**', '!$test']
          list-mode: lax
          allow: [github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model]
          deny:
            - {pkg: &internal github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal, desc: model imports only model}
            - {pkg: k8s.io/client-go, desc: model does no I/O}
            - {pkg: os, desc: model does no I/O}
            - {pkg: net, desc: model does no I/O}
        disk:
          files: ['**/internal/disk/**', '!$test']
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys
            - github.com/klauspost
            - github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk
            - &timers github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers
        kube:
          files: ['**/internal/kube/**', '!$test']
          list-mode: lax
          allow:
            - &model github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model
            - &kube github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube
            - *timers
          deny: [{pkg: *internal, desc: kube imports only model}]
        agent:
          files: ['**/internal/agent/**', '!$test']
          list-mode: lax
          deny:
            - pkg: github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command
              desc: only main knows both the agent and the commands
        command:
          files: ['**/internal/command/**', '!$test']
          list-mode: lax
          allow:
            - github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command
            - github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive
            - *model
            - *kube
            - *timers
          deny: [{pkg: *internal, desc: commands import neither the agent nor a root's disk}]
    staticcheck:
      # An event's message is made of sentences, and some are carried in errors.
      checks: [all, -ST1005]
  exclusions:
    rules:
      # A single string may be wider, so that a search for a message finds it.
      - linters: [lll]
        source: '^\s*((const )?\w+( +\w+)? += |(\w+|"[^"]*"): +|\w+\(|return )?("([^"\\]|\\.)*"|`[^`]*`?)[ ,).+}]*$'
      # The fixtures are the vocabulary of the end-to-end tests, and no other code imports them.
      - {path: e2e/, text: 'dot.imports'}
      - {path: e2e/fixture/, linters: [revive], text: '^exported:'}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/storageprovisioner/storage-provisioner]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
