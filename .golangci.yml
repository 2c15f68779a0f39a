version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    staticcheck:
      # An event's message is made of sentences, and some are carried in errors.
      checks: [all, -ST1005]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/storageprovisioner/storage-provisioner]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
