// Package addons holds the manifests. Every way of installing starts from these files.
package addons

import "embed"

// Files has the folder "base", whose kustomization.yaml lists the rest in the order to apply them, and the
// objects that "sized" and "shared" add.
//
//go:embed base/*.yaml sized/rbac.yaml sized/class.yaml shared/*.yaml
var Files embed.FS
