// Package addons holds the manifests. Every way of installing starts from the files that are embedded here, and
// `make generate` derives the overlays and the chart's generated.yaml from them.
package addons

import "embed"

// Files has the folder "base", whose kustomization.yaml lists the rest in the order to apply them, and the
// objects that "sized", "shared" and "snapshots" add.
//
//go:embed base/*.yaml sized/rbac.yaml sized/class.yaml shared/*.yaml snapshots/*.yaml
var Files embed.FS
