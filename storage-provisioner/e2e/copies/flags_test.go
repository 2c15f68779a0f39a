//go:build linux

package copies

import (
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestExportImpersonatesAndOutlastsTheRequestTimeout(t *testing.T) {
	f := InParallel(t)
	f.Fill(DirOf(f.Filled("db"))+"/large", 32<<20)

	// The user may read, and only the group may exec. The kubeconfig itself is the administrator's.
	f.Kubectl("create", "clusterrole", f.NS, "--verb=list",
		"--resource=pvc,pv,sc,pods,nodes,configmaps,leases,endpoints")
	f.Kubectl("create", "clusterrolebinding", f.NS, "--clusterrole", f.NS, "--user=alice")
	defer f.Kubectl("delete", "clusterrole,clusterrolebinding", f.NS)
	f.Await("alice may read", func() bool {
		code, _, _ := f.Run("volumes", "--as=alice")
		return code == 0
	})
	f.RefusedIn("export db --as=alice -f "+f.Scratch+"/db.tar", "you may not exec", "alice")

	// The reader takes the first block and then waits for longer than the timeout, in the middle of the volume.
	f.WantText(
		f.Sh(
			"sp export db --as=alice --as-group=system:masters --request-timeout=2 -f - | { dd bs=512 count=1 status=none; sleep 3; cat; } | tar -t"),
		"./large")
}
