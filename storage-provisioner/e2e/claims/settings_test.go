//go:build linux

package claims

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestSettingsOfOtherProvisioners(t *testing.T) {
	f := InParallel(t)

	f.ApplyCase("class-inert-type")
	f.Bound(f.ClaimNamed("a"))
	f.AwaitWarning(f.ClaimNamed("a"), "SettingIgnored", `parameter "type"`, "--root")
	f.Notes("setting-ignored", `"type"`, f.NS+"/a")
	f.DeleteClaim("a")

	f.Class("copied", func(c *storagev1.StorageClass) {
		c.Annotations, c.MountOptions = map[string]string{"userPattern": "1000"},
			[]string{"discard", "ro", "noatime"}
	})
	claim := f.Claim("copied", InClass("copied"), Annotated("kubevirt.io/provisionOnNode", Away))
	if options := f.Bound(claim).Spec.MountOptions; !slices.Equal(options, []string{"ro", "noatime"}) {
		t.Errorf("the PV has the options %q", options)
	}
	f.AwaitWarning(claim, "SettingIgnored", `"discard"`, "readOnly: true", `"userPattern"`,
		`"kubevirt.io/provisionOnNode"`, "nodeSelector")
	f.WantDoctorToReport("SettingIgnored", claim)
	f.Notes("setting-ignored", "provisionOnNode", f.NS+"/copied")

	f.ApplyCase("class-far-suggestions")
	event := f.AwaitWarning(f.ClaimNamed("a"), "ProvisioningFailed", "recreate it without", `"nodeAffinityKey"`,
		`"archiveOnDelete"`, `"fsType"`, `"discard"`, `"dir_mode=0770"`,
		"parameters are root, pathPattern", "options are noatime")
	if strings.Contains(event.Message, "nearest") {
		t.Error(event.Message)
	}
	f.Finds("refused", "defaults.") // the whole cure
	f.DeleteClaim("a")

	f.ApplyCase("class-other-name-for-root")
	f.AwaitWarning(f.ClaimNamed("a"), "ProvisioningFailed", `"pvDir"`, "the parameter root", "the flag --root")
}

func TestRequestsBeyondTheFreeSpace(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	var free int64
	f.Await("the disk is listed", func() bool {
		for _, disk := range f.Volumes().Disks {
			free = disk.FreeBytes
		}
		return free > 0
	})
	share := fmt.Sprint(free * 2 / 5)

	// Each claim fits, and so do any two.
	f.ApplyCase("overcommit", "200Gi", share)
	var warned []string
	for _, name := range []string{"a", "b", "c"} {
		f.Bound(f.ClaimNamed(name))
	}
	f.Notes("overcommitted", f.Root, f.NS+"/a", f.NS+"/c")
	for _, name := range []string{"a", "b", "c"} {
		if claim := f.ClaimNamed(name); len(f.Warnings(claim)) > 0 {
			t.Log(f.AwaitWarning(claim, "SettingIgnored", "exceed the free space", f.Root).Message)
			warned = append(warned, name)
		}
	}
	if len(warned) == 0 {
		t.Fatal("no claim was warned")
	}

	f.Deleted(f.Bound(f.ClaimNamed("a")))
	f.Deleted(f.Bound(f.ClaimNamed("b")))
	fits := f.Claim("fits", Asking(share))
	f.Bound(fits)
	f.AwaitDiagnosis("no overcommitted root", func(d Diagnosis) bool {
		return Having(d.Notes, "overcommitted", nil) < 0
	})
	f.WantNoWarningOn(fits)

	huge := f.Claim("huge", Asking("1e30"))
	f.Bound(huge)
	f.AwaitWarning(huge, "LargerThanDisk", "1e30")
	f.Notes("overcommitted", "8.0Ei")
	if listed := f.AwaitListed("huge", "Bound"); listed.RequestedBytes != math.MaxInt64 {
		t.Errorf("got %+v", listed)
	}
}

func TestSharedClaimOnSeveralNodes(t *testing.T) {
	c := Installed(t, Node("node1"), Node("node2"))
	c.PlainPod("first", "none") // waits for the service account
	c.ApplyCase("shared-across-nodes")
	claim := c.ClaimNamed("common")
	volume := c.Bound(claim)
	c.AwaitWarning(claim, "SettingIgnored", "ReadWriteMany applies only to pods on the volume's node",
		"use the class shared", "--shared-root")
	stuck := map[string]string{"node1": "two", "node2": "one"}[NodeOf(volume)]
	c.FindsAmong("shared-on-one-node", "ReadWriteMany", "Pod "+c.NS+"/"+stuck+" cannot run on node "+NodeOf(volume))
	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, stuck, AtOnce))
	c.Notes("shared-on-one-node", c.NS+"/common")

	// An expansion can also take the requests beyond the free space.
	grown := c.Claim("grown", InClass("standard"))
	c.Bound(grown)
	disk := c.Volumes().Disks[0]
	c.Resize(grown, fmt.Sprint((disk.FreeBytes+disk.SizeBytes)/2))
	c.AwaitWarning(grown, "SettingIgnored", "exceed the free space")
}
