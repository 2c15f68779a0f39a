//go:build linux

package basics

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// This one also runs on the oldest Kubernetes, whose kubectl has to take the cures too.
func TestAddonDoctorCuresClasses(t *testing.T) {
	c := NewAddon(t, Node("a"))
	c.Install("--default-class", "none")
	c.StartAgent("a")
	c.WantServedBy("standard", "serving kube-system/"+c.PodOn("a").Name+"@a")

	one, two := c.Claim("one"), c.Claim("two")
	c.Cure(c.Finds("no-default-class", c.NS+"/one", c.NS+"/two"), one, two)

	empty := c.Claim("empty", InClass(""))
	found := c.Finds("empty-class-name", "No available PV")
	c.Cure(found, empty)
	// Run again by mistake, the cure must not delete what is now a claim with data.
	volume := c.FilledOn("a", empty)
	if _, err := Shell(found.Commands[0] + " 2>&1"); err == nil || c.Latest(empty).Spec.VolumeName != volume.Name ||
		c.Latest(empty).DeletionTimestamp != nil {
		t.Fatalf("the second run gave %v and left %+v", err, c.Latest(empty))
	}

	typo := c.Claim("typo", InClass("standrad"))
	old := c.Claim("old", func(claim *PVC) {
		claim.Annotations = map[string]string{v1.BetaStorageClassAnnotation: "standrad"}
	})
	c.Cure(c.Finds("class-missing", "nearest name is standard", "/typo", "/old"), typo, old)

	chart := c.Claim("chart", InClass("gp2"))
	c.Cure(c.Finds("class-missing", "copy of standard"), chart)
	if c.Latest(chart).UID != chart.UID {
		t.Fatal("the claim was made again, though a class would do")
	}

	c.Class("second", Marked(BetaDefault))
	c.Cure(c.Finds("several-defaults", "second is marked by ["+BetaDefault, "standard is marked"))
	if defaults := c.Defaults(); defaults == "" || strings.Contains(defaults, " ") {
		t.Fatalf("the defaults are %q", defaults)
	}
	c.FindsNothing()
}
