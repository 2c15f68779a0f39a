//go:build linux

package snapshots

import (
	"fmt"
	"path"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// cluster is a cluster with the snapshot API, whose agents serve it.
type cluster struct {
	*Addon
	hasController bool
}

// withAndWithoutController runs a test in a cluster that has Kubernetes' snapshot controller, and in one that has not.
// start installs the addon with the flags, and starts the agents.
func withAndWithoutController(t *testing.T, start func(c *Addon, flags ...string), test func(c cluster)) {
	for name, hasController := range map[string]bool{"alone": false, "with the controller": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.ApplySnapshotCRDs()
			if c.hasController = hasController; hasController {
				c.StartSnapshotController()
			}
			start(c.Addon, "--volume-snapshots")
			test(c)
			c.Kubectl("delete", "volumesnapshots", "--all", "-n", c.NS, "--timeout", Patience.String())
			c.Await("no content is left", func() bool {
				return c.Kubectl("get", "volumesnapshotcontents", "-o", "name") == ""
			})
		})
	}
}

func newCluster(t *testing.T) cluster {
	t.Cleanup(func() {
		if Admin != nil {
			if err := RemoveSnapshotCRDs(); err != nil {
				t.Error(err)
			}
		}
	})
	return cluster{Addon: NewAddon(t, Node("n1"), Node("n2"))}
}

func directories(c *Addon, flags ...string) {
	c.Install(flags...)
	c.StartAgent("n1", PodLaunch{Race: true})
	c.StartAgent("n2")
}

// take creates a snapshot of a claim. more has further fields of its spec.
func (c cluster) take(name, claim string, more ...string) {
	c.Helper()
	c.Must(CreateSnapshot(c.NS, name, strings.Join(append(more, OfClaim(claim)), ", ")))
}

func (c cluster) await(name, what string, done func(Snapshot) bool) (s Snapshot) {
	c.Helper()
	defer func() {
		if c.Failed() {
			c.Logf("the snapshot is %+v", s)
		}
	}()
	c.Await(name+" "+what, func() bool {
		var err error
		s, err = GetSnapshot(c.NS, name)
		return err == nil && done(s)
	})
	return s
}

// ready also returns the PV that holds the snapshot's data.
func (c cluster) ready(name string) (Snapshot, *PV) {
	c.Helper()
	s := c.await(name, "is ready", func(s Snapshot) bool { return s.Status.ReadyToUse && s.Status.Error.Message == "" })
	return s, c.PVOf(path.Base(c.content(s, "{.status.snapshotHandle}")))
}

func (c cluster) content(s Snapshot, template string) string {
	c.Helper()
	return c.Kubectl("get", "volumesnapshotcontent", s.Status.BoundVolumeSnapshotContentName, "-o",
		"jsonpath="+template)
}

// failed waits until a snapshot's error and one of our Warnings have the parts.
func (c cluster) failed(name string, parts ...string) {
	c.Helper()
	s := c.await(name, "has the error "+parts[0], func(s Snapshot) bool {
		return !s.Status.ReadyToUse && strings.Contains(s.Status.Error.Message, parts[0])
	})
	c.WantText(s.Status.Error.Message, parts...)
	c.AwaitAnyWarning(&s.Metadata, "ProvisioningFailed", parts...)
}

// refused is failed for a snapshot without a content, whose error may be the controller's.
func (c cluster) refused(name string, parts ...string) {
	c.Helper()
	s := c.await(name, "has an error", func(s Snapshot) bool { return s.Status.Error.Message != "" })
	c.AwaitAnyWarning(&s.Metadata, "ProvisioningFailed", parts...)
	c.FindsAmong("snapshot-not-ready", append(parts, c.NS+"/"+name)...)
}

func (c cluster) remove(name string) {
	c.Helper()
	c.Kubectl("delete", "volumesnapshot", name, "-n", c.NS, "--timeout", Patience.String())
}

func (c cluster) class(name, fields string) {
	c.Helper()
	c.Apply(fmt.Sprintf("{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: %s}, %s}",
		name, fields))
}

const ours = "driver: local.storage-provisioner, "

func inClass(name string) string { return "volumeSnapshotClassName: " + name }

func ofContent(name string) string { return "source: {volumeSnapshotContentName: " + name + "}" }

// wantRestored creates a claim from a snapshot, and checks its data.
func (c cluster) wantRestored(snapshot, name, want string, changes ...func(*PVC)) {
	c.Helper()
	c.WantData(c.Dir(c.Bound(c.Claim(name, append(changes, FromSnapshot(snapshot))...))), want)
}

// wantAtRest fails if our controller and Kubernetes' keep undoing each other's writes.
func (c cluster) wantAtRest() {
	c.Helper()
	versions := func() string {
		return c.Kubectl("get", "volumesnapshots,volumesnapshotcontents,pv", "-A", "-o", "jsonpath={..resourceVersion}")
	}
	c.Await("nothing is written any more", func() bool {
		before := versions()
		Pause()
		return versions() == before
	})
}
