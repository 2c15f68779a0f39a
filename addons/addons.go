// Package addons holds the manifests. Every way of installing starts from these files.
package addons

import "embed"

// Files has the folder "base", whose kustomization.yaml lists the rest in the order to apply them.
//
//go:embed base/*.yaml
var Files embed.FS
