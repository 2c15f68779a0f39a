//go:build linux

package claims

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestClassThatWaitsForAPod(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Class("local", Waiting, func(c *storagev1.StorageClass) {
		c.Provisioner, c.MountOptions = "local.storage-provisioner", []string{"noatime"}
	})
	here, there := f.Claim("here", InClass("local")), f.Claim("there", InClass("local"))
	f.RoundTrip()
	f.WantNoPVs()

	f.Pod("there", "there", Away)
	f.AwaitWarning(there, "ProvisioningFailed", Away, "Install the full addon")
	f.WantNoPVs()
	f.Pod("here", "here", Home)
	if volume := f.Bound(here); f.Scheduled("here") != Home ||
		!slices.Equal(volume.Spec.MountOptions, []string{"noatime"}) {
		t.Fatalf("got %+v", volume.Spec)
	}
}

func TestUnknownNodeGetsHostPathPVs(t *testing.T) {
	f := NewFixture(t)
	f.Start(Launch{Config: f.TokenOf("kube-system", "storage-provisioner")})
	spec := f.Filled("data").Spec
	if spec.HostPath == nil || *spec.HostPath.Type != v1.HostPathDirectory || spec.NodeAffinity != nil {
		t.Fatalf("got %+v", spec)
	}
}

func TestNodeNameComesFromFlagThenEnvironment(t *testing.T) {
	f := NewFixture(t)
	for want, args := range map[string][]string{"from-flag": {"--node-name", "From-Flag"}, "from-env": nil} {
		f.Start(Launch{Args: args, Env: []string{"NODE_NAME=from-env"}})
		volume := f.Filled("data")
		f.WantPinned(volume, want)
		f.DeleteClaim("data")
		f.AwaitReclaimed(volume)
		f.Agent.Stop()
	}
}

func TestHostnameLabelIsReadWhereTheRightsAllow(t *testing.T) {
	f := NewFixture(t)
	named := metav1.ObjectMeta{Name: "read-nodes"}
	rbac := Admin.RbacV1()
	f.Do(rbac.ClusterRoles().Create(Ctx, &rbacv1.ClusterRole{
		ObjectMeta: named,
		Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}},
		},
	}, Create))
	f.Do(rbac.ClusterRoleBindings().Create(Ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: named.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "kube-system", Name: "storage-provisioner"}},
	}, Create))
	defer func() {
		f.Must(rbac.ClusterRoleBindings().Delete(Ctx, named.Name, AtOnce))
		f.Must(rbac.ClusterRoles().Delete(Ctx, named.Name, AtOnce))
		f.Must(Admin.CoreV1().Nodes().Delete(Ctx, "late", AtOnce))
	}()
	f.Launch(Launch{Args: []string{"--node-name", "late"}}).AwaitLog("kubectl get nodes")
	f.Do(
		Admin.CoreV1().Nodes().Create(Ctx,
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "late", Labels: map[string]string{v1.LabelHostname: "ip-1"}}},
			Create))
	f.WantPinned(f.Filled("data"), "ip-1")
}

func TestLongestNames(t *testing.T) {
	f := NewFixture(t)
	f.UseNamespace(f.NS + strings.Repeat("n", 63-len(f.NS)))
	name, class := strings.Repeat("c", 253), strings.Repeat("s", 253)
	f.Class(class, Retained)
	f.Start()
	f.AwaitWarning(f.Claim(name, func(c *PVC) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }),
		"ProvisioningFailed", "Block")
	f.DeleteClaim(name)
	first := f.Filled(name, InClass(class))
	f.DeleteClaim(name)
	if second := f.Filled(name); DirOf(second) != f.PathOf(f.Latest(NewClaim(name))) || DirOf(second) == DirOf(first) {
		t.Fatalf("got %s and %s", DirOf(first), DirOf(second))
	}
	f.SetPolicy(first, v1.PersistentVolumeReclaimDelete)
}

func TestClaimBeforeItsClass(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	setDefault := func(value string) {
		patch := fmt.Sprintf(`{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":%q}}}`, value)
		f.Do(
			Admin.StorageV1().StorageClasses().Patch(Ctx, "standard", types.MergePatchType, []byte(patch),
				metav1.PatchOptions{}))
	}
	setDefault("false")
	defer setDefault("true")
	named, none := f.Claim("named", InClass("late")), f.Claim("none", InClass(""))
	f.Filled("barrier", InClass("standard"))
	unnamed := f.Claim("unnamed")
	if unnamed.Spec.StorageClassName != nil {
		t.Fatal("the claim was given a class on arrival")
	}

	resume := f.PauseControllers()
	f.Class("late", func(c *storagev1.StorageClass) {
		c.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	})
	f.Await("the claim that names the class has a PV", func() bool { return f.PV(NameFor(named)) != nil })
	resume()
	f.Bound(named)
	if f.Bound(unnamed).Spec.StorageClassName != "late" || f.PV(NameFor(none)) != nil {
		t.Fatalf("got %v", f.AllPVs())
	}
}

func TestHandMadePVWinsOverANewVolume(t *testing.T) {
	f := NewFixture(t)
	labels := map[string]string{"disk": "fast"}
	many := []v1.PersistentVolumeAccessMode{v1.ReadOnlyMany}
	changes := map[string]func(*PV){
		"free":     func(v *PV) { v.Spec.StorageClassName = "standard" },
		"selected": func(v *PV) { v.Spec.StorageClassName, v.Spec.AccessModes, v.Labels = "standard", many, labels },
		"reserved": func(v *PV) {
			v.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOncePod}
			v.Spec.ClaimRef = &v1.ObjectReference{Namespace: f.NS, Name: "reserved"}
		},
	}
	for name, change := range changes {
		defer f.DeletePV(f.HandMadePV(name, "/srv/"+name, change))
		f.Await(name+" is Available", func() bool { return f.PV(name).Status.Phase == v1.VolumeAvailable })
	}
	f.Start()

	resume := f.PauseControllers()
	var claims []*PVC
	for name := range changes {
		claims = append(claims, f.Claim(name, func(c *PVC) {
			volume := f.PV(name)
			c.Spec.AccessModes, c.Spec.Selector = volume.Spec.AccessModes,
				&metav1.LabelSelector{MatchLabels: volume.Labels}
		}))
	}
	misfit := f.Claim("misfit", func(c *PVC) { c.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany} })
	f.Await("the claim that nothing fits has a PV", func() bool { return f.PV(NameFor(misfit)) != nil })
	resume()
	for _, claim := range claims {
		if f.Bound(claim).Name != claim.Name || len(f.Warnings(claim)) > 0 || len(f.AllPVs()) != 4 {
			t.Fatalf("got %v and %v", f.AllPVs(), f.Warnings(claim))
		}
	}
}

func TestOtherProvisionersAreLeftAlone(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Class("theirs", func(c *storagev1.StorageClass) { c.Provisioner = "example.com/theirs" })
	claim := f.Claim("theirs", InClass("theirs"))
	f.RoundTrip()
	f.WantNoPVs()
	f.Plant(f.Path("theirs"), "theirs")
	f.Keep(f.Path("theirs"))
	volume := f.HandMadePV("theirs", f.Path("theirs"), ProvisionedFor(claim, "example.com/theirs"))
	f.Bound(claim)
	f.DeleteClaim("theirs")
	f.AwaitReleased(volume)
	f.RoundTrip()
	f.DeletePV(volume)
	f.RoundTrip()
}

func TestIdleAgentIsSilentAndKeepsToItsRights(t *testing.T) {
	f := NewFixture(t)
	f.Use(RealBuild)
	p := f.StartBehindProxy(PassAll, "--logging-format", "json")
	f.RoundTrip()
	f.Filled("data")
	awaitRenewals := func(n int) {
		n += len(p.CallsWith("PUT"))
		f.Await("the lock is renewed", func() bool { return len(p.CallsWith("PUT")) >= n })
	}
	awaitRenewals(2)
	log, calls := f.Agent.Logged(), len(p.CallsWith(""))-len(p.CallsWith(LockName))
	f.Do(Cluster("stock")) // as every `minikube start` does
	awaitRenewals(3)
	if f.Agent.Logged() != log || len(p.CallsWith(""))-len(p.CallsWith(LockName)) != calls {
		t.Errorf("while idle, it logged %q; its calls were %q",
			strings.TrimPrefix(f.Agent.Logged(), log), p.CallsWith(""))
	}
	if len(p.CallsWith(" 403")) > 0 || len(p.CallsWith("POST /api/v1/persistentvolumes")) != 2 {
		t.Errorf("want two PVs made and nothing forbidden, got %q", p.CallsWith(""))
	}
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) || strings.Contains(line, `"err"`) || strings.Contains(line, "deprecated") {
			t.Errorf("logged %s", line)
		}
	}
}
