//go:build linux

package basics

import (
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// awaitOutput repeats a command until its output has the text, and returns that output.
func awaitOutput(f *Fixture, text string, args ...string) (out string) {
	f.Helper()
	f.Await(strings.Join(args, " ")+" prints "+text, func() bool {
		out = f.CLI(args...)
		return strings.Contains(out, text)
	})
	return out
}

func TestAddonStatusAndVolumesForAnAdministratorAndADeveloper(t *testing.T) {
	c := NewAddon(t, Node("a"), Node("b"))
	c.WantText(c.CLI("status"), "a\tno agent\t", "is not installed")

	c.Install("--trash-retention", "2h")
	c.StartAgent("a")
	c.StartAgent("b")
	c.AwaitDisks(2)
	version := strings.Fields(c.CLI("version"))[1]
	c.WantText(awaitOutput(c.Fixture, "Leader:        "+c.LeaderBut("")+"\n", "status"), "Image:         "+AddonImage,
		"Namespace:     kube-system", "--trash-retention=2h",
		"Default class: "+c.Defaults(), "a\tserving\t"+version+"\t"+AddonRoot+"\t", "b\tserving\t")

	c.FilledFor("a", "data")
	developer := c.Developer("edit").Kubeconfig
	c.WantText(awaitOutput(c.Fixture, "Image:         unknown", "status", developer), "Leader:        unknown",
		"storage-provisioner-view")
	screen := c.OnTerminal([]string{"NO_COLOR=1"}, "volumes", "-n", c.NS, developer)
	c.WantText(strings.Join(strings.Fields(screen), " "),
		"CLAIM NODE REQUESTED USED PODS AGE CLASS data a 1Gi unknown data ",
		"storage-provisioner-view")

	c.Running["b"].Stop()
	c.WantText(awaitOutput(c.Fixture, "b\tnot running\t", "status"), "a\tserving\t", "doctor -A")
	c.StartAgent("b")
}

func TestStatusUnderStockRights(t *testing.T) {
	f := NewFixture(t)
	agent := f.Start()
	f.WantText(awaitOutput(f, Home+"\tserving\t-\t"+f.Root+"\t", "status"),
		"Image:         "+StockPod.Spec.Containers[0].Image,
		"Leader:        "+Home, "Default class: standard", Away+"\tno agent", "serves one node")
	agent.Stop()
	f.WantText(f.CLI("status"), Home+"\tnot running\t", "Leader:        none", "no working agent")
}
