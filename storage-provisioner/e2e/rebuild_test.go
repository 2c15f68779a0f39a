//go:build linux

package e2e

import (
	"path/filepath"
	"testing"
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
	c := installed(t, node("n1"), node("n2"))
	c.class("custom")
	c.apply(shopManifest)
	before := map[string]*pv{"db": c.bound(newClaim("db")), "copy": c.bound(newClaim("copy")), "far": c.filledFor("n2", "far")}
	before["custom"] = c.filledOn("n1", c.claim("custom", inClass("custom")))
	c.write(c.dir(before["db"]), "db")
	c.write(c.dir(before["copy"]), "copy")
	c.resize(newClaim("far"), "5Gi")
	c.awaitSize(newClaim("far"), "5Gi")
	c.deleted(c.filledOn("n1", c.claim("unwanted", inClass("standard"))))
	c.plant(c.hosts["n2"]+addonRoot+"/"+c.ns+"/mounted", "the host's")
	for _, agent := range c.agents {
		agent.kill()
	}

	c.must(stopCluster())
	c.must(startCluster())
	c.must(emptyCluster())
	c.addNode(node("n1"))
	c.addNode(node("n2"))
	c.install()
	c.startAgent("n1")
	c.startAgent("n2")
	c.refused([]string{"restore", "--all"}, "Made namespace "+c.ns, "class custom does not exist", "1 volume in the trash", "mounted\" on node n2 has no record", "1 of 4 volumes")
	c.class("custom")
	c.apply(shopManifest)
	for name, earlier := range before {
		volume := c.bound(newClaim(name))
		if c.wantData(c.dir(volume), name); c.dir(volume) != c.dir(earlier) || volume.Spec.StorageClassName != earlier.Spec.StorageClassName {
			t.Fatalf("%s was %+v and is %+v", name, earlier, volume)
		}
	}
	c.awaitSize(newClaim("far"), "5Gi")
	c.wantText(c.cli("restore", "--all", "--include-trash"), "Claim "+c.ns+"/unwanted is Bound")

	// Home is n1, but a claim that reuses goes where its directory is.
	c.class("reuse", withParameters(map[string]string{"reuse": "true"}))
	fresh, reused := c.claim("fresh", inClass("reuse")), c.bound(c.claim("mounted", inClass("reuse")))
	c.wantData(c.dir(reused), "the host's")
	c.filledOn("n1", fresh)
	c.keep(dirOf(reused), filepath.Join(addonRoot, meta, "volumes", reused.Name+".json"))
}
