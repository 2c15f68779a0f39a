version: "2"
run:
  build-tags: [exhaustive]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    staticcheck:
      # An event's message is made of sentences, and some are carried in errors.
      checks: [all, -ST1005]
  exclusions:
    rules:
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
