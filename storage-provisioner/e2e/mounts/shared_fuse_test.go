//go:build linux

package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// mountExportOverFUSE gives the node a client of its own, so that its locks and its cache of names are not the other
// nodes'.
func mountExportOverFUSE(n *SimulatedNode) {
	n.C.Helper()
	bindfs, err := filepath.EvalSymlinks(Checkout + "/.tools/bin/bindfs")
	if _, noDevice := os.Stat("/dev/fuse"); err != nil || noDevice != nil {
		sandboxtest.Lacks(n.C, "bindfs and /dev/fuse")
	}
	n.Sh("test -e /dev/fuse || mknod /dev/fuse c 10 229")
	n.Sh("mkdir -p " + SharedPath + " && " + bindfs + " --xattr-none " + ExportPath + " " + SharedPath)
	n.MountsAtBoot = n.Mounts()
}

func TestAddonSharesARootOverFUSE(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Roots = append(c.Roots, SharedPath)
	export := c.Scratch + "/export"
	c.Must(os.Mkdir(export, 0o755))
	for name := range c.Hosts {
		n := c.Boot(name, func(n *SimulatedNode) { n.Export = export })
		mountExportOverFUSE(n)
	}
	c.Install("--shared-root", SharedPath)
	c.StartAgent("n1")
	c.StartAgent("n2")
	volume := c.Bound(c.Claim("common", ForManyNodes))
	onStorage := export + strings.TrimPrefix(DirOf(volume), SharedPath)
	c.Must(os.WriteFile(onStorage+"/data", []byte("earlier"), 0o644))
	c.Notes("shared-root-limits", "no extended attributes", "takes a minute")
	c.Verb("snapshot", "common", "--name", "earlier")
	c.Must(os.WriteFile(onStorage+"/data", []byte("changed"), 0o644))

	// The paused manager's lock holds only on its own node, so the other agent takes over.
	first := c.ManagerBut("")
	c.Running[first].Suspend()
	c.Bound(c.Claim("meanwhile", ForManyNodes))
	c.Must(syscall.Kill(c.Running[first].PID, syscall.SIGCONT))
	c.Running[first].AwaitLog("No longer holding the shared root's Lease")

	c.WantText(c.Sh("sp rollback common 2>&1"), "Waiting a minute")
	c.StartApp("reader", "common", first).Sh("grep -x earlier /data/data")
	c.DeleteClaim("meanwhile")
	wantListedOnce(c, "common:Bound", "common:Trashed", "earlier:Bound", "meanwhile:Trashed")
}
