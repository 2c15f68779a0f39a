//go:build linux

package trash

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const shopManifest = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: db, labels: {app: shop}, annotations: {volume.beta.kubernetes.io/storage-class: standard}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: copy}
spec:
  storageClassName: local
  dataSource: {kind: PersistentVolumeClaim, name: db}
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
`

// TestRebuild gets a new etcd, new credentials and new nodes. Only the disks stay.
func TestRebuild(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	c.Class("custom")
	c.Apply(shopManifest)
	before := map[string]*PV{
		"db": c.Bound(NewClaim("db")), "copy": c.Bound(NewClaim("copy")), "far": c.FilledFor("n2", "far"),
	}
	before["custom"] = c.FilledOn("n1", c.Claim("custom", InClass("custom")))
	c.Write(c.Dir(before["db"]), "db")
	c.Write(c.Dir(before["copy"]), "copy")
	c.Resize(NewClaim("far"), "5Gi")
	c.AwaitSize(NewClaim("far"), "5Gi")
	c.Deleted(c.FilledOn("n1", c.Claim("unwanted", InClass("standard"))))
	c.Plant(c.Hosts["n2"]+AddonRoot+"/"+c.NS+"/plain", "nobody's")
	c.Plant(c.Hosts["n2"]+AddonRoot+"/host/mounted", "the host's")
	for _, agent := range c.Agents {
		agent.Kill()
	}

	c.Must(StopCluster())
	c.Must(StartCluster())
	c.Must(EmptyCluster())
	c.AddNode(Node("n1"))
	c.AddNode(Node("n2"))
	c.Install()
	c.StartAgent("n1")
	// Home is n1, but a claim that reuses goes where its directory is, and waits to hear where that is.
	c.Do(Admin.CoreV1().Namespaces().Create(Ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "host"}}, Create))
	shop := c.NS
	c.NS = "host"
	c.Class("reuse", Retained, WithParameters(map[string]string{"reuse": "true"}))
	claim := c.Claim("mounted", InClass("reuse"))
	c.AwaitAnyWarning(claim, "ProvisioningFailed", "Node n2 may have the claim's directory")
	c.StartAgent("n2")
	reused := c.Bound(claim)
	c.DeleteClaim("mounted")
	claim = c.Claim("mounted", InClass("reuse"))
	c.AwaitAnyWarning(claim, "ProvisioningFailed", "when that PV is deleted")
	c.DeletePV(reused)
	reused = c.Bound(claim)
	c.WantData(c.Dir(reused), "the host's")
	c.Keep(DirOf(reused), filepath.Join(AddonRoot, MetaDir, "volumes", reused.Name+".json"),
		AddonRoot+"/"+shop+"/plain")
	c.SetPolicy(reused, v1.PersistentVolumeReclaimDelete)
	c.Cleanup(func() { _ = Admin.CoreV1().PersistentVolumeClaims("host").DeleteCollection(Ctx, AtOnce, List) })
	c.NS = shop

	c.Refused([]string{"restore", "--all"}, "Created namespace "+c.NS, "class custom does not exist",
		"1 volume in the trash", "plain\" on node n2 has no metadata file", "1 of 4 volumes")
	c.Class("custom")
	c.Apply(shopManifest)
	for name, earlier := range before {
		volume := c.Bound(NewClaim(name))
		if c.WantData(c.Dir(volume), name); c.Dir(volume) != c.Dir(earlier) ||
			volume.Spec.StorageClassName != earlier.Spec.StorageClassName {
			t.Fatalf("%s was %+v and is %+v", name, earlier, volume)
		}
	}
	c.AwaitSize(NewClaim("far"), "5Gi")
	c.WantText(c.CLI("restore", "--all", "--include-trash"), "Claim "+c.NS+"/unwanted is Bound")
	c.Class("fresh", WithParameters(map[string]string{"reuse": "true"}))
	c.FilledOn("n1", c.Claim("fresh", InClass("fresh")))
}

// With this many directories, the agent would not list a new one by itself for some seconds.
func TestReuseFindsADirectoryJustMadeOnABusyNode(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	c.FilledOn("n1", c.Claim("first", InClass("standard")))
	c.Class("reuse", WithParameters(map[string]string{"reuse": "true"}))
	root := c.Hosts["n2"] + AddonRoot
	const crowd = 2000
	for i := range crowd {
		c.Must(os.MkdirAll(fmt.Sprint(root, "/crowd/", i), 0o755))
	}
	c.Await("they are listed", func() bool { return strings.Contains(c.CLI("volumes", "-n", "crowd"), "Orphaned") })

	c.Plant(root+"/"+c.NS+"/late", "made by hand")
	volume := c.Bound(c.Claim("late", InClass("reuse")))
	c.WantData(c.Dir(volume), "made by hand")
	c.Keep(DirOf(volume), filepath.Join(AddonRoot, MetaDir, "volumes", volume.Name+".json"))
	c.Must(os.RemoveAll(root + "/crowd"))
}
