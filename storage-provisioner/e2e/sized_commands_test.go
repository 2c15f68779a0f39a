//go:build linux

package e2e

import (
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// The cluster loses its claims and PVs here, as in a rebuild, and only the node's disk stays.
func TestCommandsKnowEachKindOfVolume(t *testing.T) {
	c := newAddon(t, node("n1"))
	n1 := c.boot("n1")
	c.install("--sized-volumes", "--default-class", "sized")
	c.startAgent("n1")
	onNode := annotated(selectedNode, "n1")
	files := c.bound(c.claim("files", onNode, asking("32Mi")))
	raw := c.bound(c.claim("raw", onNode, asking("8Mi"), func(c *pvc) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }))
	plain := c.filledOn("n1", c.claim("plain", inClass("standard")))
	n1.sh("echo files >" + dirOf(files) + "/data; ! head -c 40M /dev/zero >" + dirOf(files) + "/large; echo raw | dd conv=fsync of=" + dirOf(raw))

	c.wantText(c.cli("uninstall", "--dry-run"), "These sized volumes remain", files.Name+" ("+c.ns+"/files, Bound)", raw.Name, "until its node's next reboot")
	c.wantText(c.failedInstall("--sized-volumes=false"), "is a sized volume", "nothing was changed")
	c.wantSizedParts(allSizedParts)

	// An agent that starts measures at once.
	c.running["n1"].kill()
	c.startAgent("n1")
	rows := regexp.MustCompile(`files\t.*Mi \(\d+% of .*Mi, nearly full\)(?s:.*)raw\t.*Mi \(raw block, on disk\)`)
	c.await("the volumes are measured", func() bool { return rows.MatchString(c.cli("volumes", "-n", c.ns)) })
	c.wantText(c.cli("volumes", "-n", c.ns, "-o", "json"), `"kind": "sized"`, `"kind": "block"`, `"kind": "directory"`, `"limitBytes"`, `"onDiskBytes"`)

	c.running["n1"].kill()
	for _, volume := range []*pv{files, raw, plain} {
		c.patchPV(volume, `{"metadata":{"finalizers":null},"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
		c.deleteClaim(volume.Spec.ClaimRef.Name)
		c.deletePV(volume)
	}
	c.awaitGone(files, raw, plain)
	n1.reboot()
	c.startAgent("n1")
	c.await("the orphans are listed", func() bool { return len(c.volumes().Volumes) == 3 })
	c.refused([]string{"restore", files.Name, "--class", "local"}, "is a sized volume", "--class sized", "clone")
	c.refused([]string{"restore", plain.Name, "--class", "sized"}, "is a directory volume", "--class local", "clone")

	c.cli("restore", "--all")
	c.wantData(c.dir(c.pvOf("files")), "files\n")
	c.wantData(c.dir(c.pvOf("plain")), "plain")
	c.wantText(n1.sh("head -c 3 "+dirOf(c.pvOf("raw"))), "raw")
}

func TestAgentWithSizedVolumesWaitsForTheirRights(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.boot("n1")
	c.install("--sized-volumes")
	c.kubectl("delete", "role", "storage-provisioner-capacities", "-n", "kube-node-lease")
	agent := c.launchFrom(c.podOn("n1"))
	agent.awaitLog("csistoragecapacities in kube-node-lease; run `storage-provisioner install --sized-volumes`")
	c.install()
	agent.awaitLog("Watching claims")
}
