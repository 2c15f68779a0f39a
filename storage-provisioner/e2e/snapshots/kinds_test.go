//go:build linux

package snapshots

import (
	"fmt"
	"os"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func everyKind(c *Addon, flags ...string) {
	c.Roots = append(c.Roots, SharedPath)
	export := c.Scratch + "/export"
	c.Must(os.Mkdir(export, 0o755))
	for name := range c.Hosts {
		c.Boot(name, func(n *SimulatedNode) { n.Export = export }).MountExport()
	}
	c.Install(append(flags, "--sized-volumes", "--shared-root", SharedPath)...)
	c.StartAgent("n1")
	c.StartAgent("n2")
}

func TestADeveloperSnapshotsEveryKindOfVolume(t *testing.T) {
	withAndWithoutController(t, everyKind, func(c cluster) {
		developer := c.Developer("edit")
		c.Kubectl("create", "role", "snapshots", "-n", c.NS, "--verb=*",
			"--resource=volumesnapshots.snapshot.storage.k8s.io")
		c.Kubectl("create", "rolebinding", "snapshots", "-n", c.NS, "--role=snapshots",
			"--serviceaccount="+c.NS+":edit")
		kubectl := func(args ...string) { c.Kubectl(append(args, "-n", c.NS, developer.Kubeconfig)...) }
		// The claim and its snapshot are applied together, under one name.
		restore := func(source, class, size, mode string) (name string) {
			name, file := source+"-copy", c.Scratch+"/restore.yaml"
			c.Must(os.WriteFile(file, fmt.Appendf(nil, `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
  spec: {storageClassName: %s, accessModes: [ReadWriteOnce], volumeMode: %s, resources: {requests: {storage: %s}},
    dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: %[1]s}}}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %[1]s}, spec: {%[5]s}}`,
				name, class, mode, size, OfClaim(source)), 0o644))
			kubectl("apply", "-f", file)
			kubectl("wait", "--for=jsonpath={.status.readyToUse}=true",
				"volumesnapshot/"+name, "--timeout", Patience.String())
			kubectl("delete", "volumesnapshot", name, "--timeout", Patience.String())
			return name
		}

		for class, into := range map[string]string{"local": "sized", "sized": "sized", "shared": "shared"} {
			c.Bound(c.Claim(class, InClass(class), Asking("256Mi"), SentTo("n2")))
			db := c.StartApp(class, class, "", AsPostgres).StartPostgres(1)
			db.Pgbench("--transactions=50")
			// The server is running, so the snapshot is of a database that has to recover.
			want, name := db.Ledger(), restore(class, into, "320Mi", "Filesystem")
			db.App.Remove()
			db = c.StartApp(name, name, "", AsPostgres).StartPostgres(1)
			if got := db.Ledger(); got != want {
				c.Fatalf("%s has the rows %s, want %s", name, got, want)
			}
			db.App.Remove()
		}

		n, raw := c.Nodes["n1"], c.Bound(c.Claim("raw", InClass("sized"), Asking("16Mi"), RawDevice, SentTo("n1")))
		n.Sh("echo marked | dd of=" + DirOf(raw) + " conv=fsync,notrunc")
		c.WantText(n.Sh("head -n 1 "+DirOf(c.Bound(NewClaim(restore("raw", "sized", "32Mi", "Block"))))), "marked")

		c.take("stuck", "absent")
		c.AwaitDiagnosis("the developer's finding", func(d Diagnosis) bool {
			return Having(d.Findings, "snapshot-not-ready", []string{c.NS + "/absent"}) >= 0
		}, developer.Kubeconfig)
	})
}
