//go:build linux

package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// developer runs doctor as a user who has a built-in role in the test's namespace, and nothing else.
type developer struct {
	fixture    *fixture
	kubeconfig string // the flag
}

func (f *fixture) developer(role string) developer {
	f.Helper()
	f.kubectl("-n", f.ns, "create", "serviceaccount", role)
	f.kubectl("-n", f.ns, "create", "rolebinding", role, "--clusterrole="+role, "--serviceaccount="+f.ns+":"+role)
	config := rest.CopyConfig(adminConfig)
	config.BearerToken = f.kubectl("-n", f.ns, "create", "token", role)
	d := developer{f, "--kubeconfig=" + f.kubeconfig(config)}
	f.await("the role is in force", func() bool {
		code, _, _ := f.run("doctor", "-n", f.ns, d.kubeconfig)
		return code < 2
	})
	return d
}

func (d developer) finds(id string, parts ...string) {
	d.fixture.Helper()
	isOnlyFinding := func(got diagnosis) bool { return len(got.Findings) == 1 && having(got.Findings, id, parts) == 0 }
	d.fixture.awaitDiagnosis("the developer to see "+id, isOnlyFinding, d.kubeconfig)
}

func TestDoctorReachesTheSameFindingsForADeveloper(t *testing.T) {
	f := newFixture(t)
	f.start()
	developer := f.developer("edit")
	bothFind := func(id string, parts ...string) {
		t.Helper()
		f.finds(id, parts...)
		developer.finds(id, parts...)
		f.deleteWorkloads()
	}
	f.claim("raw", func(c *pvc) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) })
	bothFind("refused", "volumeMode Block")

	// For a developer, doctor recognizes this case by the wording of the PV controller's event.
	f.class("manual", by("kubernetes.io/no-provisioner"))
	f.claim("static", inClass("manual"))
	bothFind("no-volume-fits")

	// Only a Normal event tells a developer that the claim waits for a pod.
	f.class("waits", waiting)
	f.claim("idle", inClass("waits"))
	f.pod("picky", "idle", "nowhere")
	bothFind("pod-unschedulable", "/picky")
}
