//go:build linux

package mounts

import (
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// The cluster loses its claims and PVs here, as in a rebuild, and only the node's disk stays.
func TestCommandsKnowEachKindOfVolume(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	n1 := c.Boot("n1")
	c.Install("--sized-volumes", "--default-class", "sized")
	c.StartAgent("n1")
	onNode := Annotated(SelectedNode, "n1")
	files := c.Bound(c.Claim("files", onNode, Asking("32Mi")))
	raw := c.Bound(c.Claim(
		"raw", onNode, Asking("8Mi"), func(c *PVC) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }))
	plain := c.FilledOn("n1", c.Claim("plain", InClass("standard")))
	n1.Sh(
		"echo files >" + DirOf(files) + "/data; ! head -c 40M /dev/zero >" + DirOf(files) +
			"/large; echo raw | dd conv=fsync of=" + DirOf(raw))

	c.WantText(c.CLI("uninstall", "--dry-run"), "No data was deleted", files.Name+" ("+c.NS+"/files, Bound)",
		raw.Name, "until its node's next reboot")
	c.WantText(c.FailedInstall("--sized-volumes=false"), "is a sized volume", "nothing was changed")
	c.WantSizedParts(AllSizedParts)

	// An agent that starts measures at once.
	c.Running["n1"].Kill()
	c.StartAgent("n1")
	rows := regexp.MustCompile(`files\t.*Mi \(\d+% of .*Mi, nearly full\)(?s:.*)raw\t.*Mi \(raw block, on disk\)`)
	c.Await("the volumes are measured", func() bool { return rows.MatchString(c.CLI("volumes", "-n", c.NS)) })
	c.WantText(c.CLI("volumes", "-n", c.NS, "-o", "json"), `"kind": "sized"`, `"kind": "block"`, `"kind": "directory"`,
		`"limitBytes"`, `"onDiskBytes"`)

	c.Running["n1"].Kill()
	for _, volume := range []*PV{files, raw, plain} {
		c.PatchPV(volume, `{"metadata":{"finalizers":null},"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
		c.DeleteClaim(volume.Spec.ClaimRef.Name)
		c.DeletePV(volume)
	}
	c.AwaitGone(files, raw, plain)
	n1.Reboot()
	c.StartAgent("n1")
	c.Await("the orphans are listed", func() bool { return len(c.Volumes().Volumes) == 3 })
	c.Refused([]string{"restore", files.Name, "--class", "local"}, "is a sized volume", "--class sized", "import")
	c.Refused([]string{"restore", plain.Name, "--class", "sized"}, "is a directory volume", "--class local", "import")

	c.CLI("restore", "--all")
	c.WantData(c.Dir(c.PVOf("files")), "files\n")
	c.WantData(c.Dir(c.PVOf("plain")), "plain")
	c.WantText(n1.Sh("head -c 3 "+DirOf(c.PVOf("raw"))), "raw")
}

func TestAgentWithSizedVolumesWaitsForTheirRights(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Boot("n1")
	c.Install("--sized-volumes")
	c.Kubectl("delete", "role", "storage-provisioner-capacities", "-n", "kube-node-lease")
	agent := c.LaunchFrom(c.PodOn("n1"))
	agent.AwaitLog("csistoragecapacities in kube-node-lease; run `storage-provisioner install` with this agent's flags")
	c.Install()
	agent.AwaitLog("Watching claims")
}
