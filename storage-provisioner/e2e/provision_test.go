//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

func pinnedTo(volume *pv) string {
	if volume.Spec.Local == nil {
		return ""
	}
	term := volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0]
	return fmt.Sprint(term.Key, " ", term.Operator, " ", term.Values)
}

func (f *fixture) wantPinned(volume *pv, hostname string) {
	f.Helper()
	if got := pinnedTo(volume); got != "kubernetes.io/hostname In ["+hostname+"]" {
		f.Fatalf("want a local PV on %s, got %+v", hostname, volume.Spec)
	}
}

func TestClaimsLifeInEveryAccessMode(t *testing.T) {
	f := newFixture(t)
	f.start()
	for _, mode := range []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce, v1.ReadOnlyMany, v1.ReadWriteMany, v1.ReadWriteOncePod} {
		name := strings.ToLower(string(mode))
		volume := f.filled(name, func(c *pvc) {
			c.Spec.AccessModes = []v1.PersistentVolumeAccessMode{mode}
			c.Labels = map[string]string{"addonmanager.kubernetes.io/mode": "Reconcile"}
		})
		f.wantPinned(volume, home)
		if dirOf(volume) != f.pathOf(f.latest(newClaim(name))) || volume.Spec.Capacity.Storage().String() != "1Gi" || len(volume.Labels) > 0 ||
			!slices.Equal(volume.Finalizers, []string{"kubernetes.io/pv-protection"}) {
			t.Fatalf("got %+v", volume)
		}
		if info, err := os.Stat(dirOf(volume)); err != nil || info.Mode().Perm() != 0o777 {
			t.Fatalf("got %v, %v; want mode 0777", info, err)
		}
		if os.Getuid() == 0 {
			// Like a pod with its mount, the user is handed the directory and does not pass through the root.
			dir, err := os.Open(dirOf(volume))
			f.must(err)
			touch := exec.Command("touch", "/proc/self/fd/3/as-nobody")
			touch.ExtraFiles = []*os.File{dir}
			touch.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			f.must(errors.Join(touch.Run(), dir.Close()))
		}
		f.deleteClaim(name)
		f.awaitReclaimed(volume)
	}
}

func TestPodFollowsItsData(t *testing.T) {
	f := newFixture(t)
	f.start()
	volume := f.filled("data")
	f.pod("anywhere", "data", "")
	f.pod("elsewhere", "data", away)
	if anywhere, elsewhere := f.scheduled("anywhere"), f.scheduled("elsewhere"); anywhere != home || elsewhere != "" {
		t.Fatalf("the data is on %s, and the pods on %q and %q", home, anywhere, elsewhere)
	}
	f.wantData(dirOf(volume), "data")
}

func TestClassThatWaitsForAPod(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.class("local", waiting, func(c *storagev1.StorageClass) {
		c.Provisioner, c.MountOptions = "local.storage-provisioner", []string{"noatime"}
	})
	here, there := f.claim("here", inClass("local")), f.claim("there", inClass("local"))
	f.roundTrip()
	f.wantNoPVs()

	f.pod("there", "there", away)
	f.awaitWarning(there, "ProvisioningFailed", away, "Install the full addon")
	f.wantNoPVs()
	f.pod("here", "here", home)
	if volume := f.bound(here); f.scheduled("here") != home || !slices.Equal(volume.Spec.MountOptions, []string{"noatime"}) {
		t.Fatalf("got %+v", volume.Spec)
	}
}

// tokenOf returns credentials for a service account that name no pod, as before Kubernetes 1.30.
func (f *fixture) tokenOf(namespace, account string) *rest.Config {
	token, err := admin.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{}, create)
	f.must(err)
	config := rest.CopyConfig(podConfig)
	config.BearerToken = token.Status.Token
	return config
}

func TestUnknownNodeGetsHostPathPVs(t *testing.T) {
	f := newFixture(t)
	f.start(launch{config: f.tokenOf("kube-system", "storage-provisioner")})
	spec := f.filled("data").Spec
	if spec.HostPath == nil || *spec.HostPath.Type != v1.HostPathDirectory || spec.NodeAffinity != nil {
		t.Fatalf("got %+v", spec)
	}
}

func TestNodeNameComesFromFlagThenEnvironment(t *testing.T) {
	f := newFixture(t)
	for want, args := range map[string][]string{"from-flag": {"--node-name", "From-Flag"}, "from-env": nil} {
		f.start(launch{args: args, env: []string{"NODE_NAME=from-env"}})
		volume := f.filled("data")
		f.wantPinned(volume, want)
		f.deleteClaim("data")
		f.awaitReclaimed(volume)
		f.agent.stop()
	}
}

func TestHostnameLabelIsReadWhereTheRightsAllow(t *testing.T) {
	f := newFixture(t)
	named := metav1.ObjectMeta{Name: "read-nodes"}
	rbac := admin.RbacV1()
	f.do(rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: named, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}},
	}, create))
	f.do(rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: named.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "kube-system", Name: "storage-provisioner"}},
	}, create))
	defer func() {
		f.must(rbac.ClusterRoleBindings().Delete(ctx, named.Name, now))
		f.must(rbac.ClusterRoles().Delete(ctx, named.Name, now))
		f.must(admin.CoreV1().Nodes().Delete(ctx, "late", now))
	}()
	f.launch(launch{args: []string{"--node-name", "late"}}).awaitLog("kubectl get nodes")
	f.do(admin.CoreV1().Nodes().Create(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "late", Labels: map[string]string{v1.LabelHostname: "ip-1"}}}, create))
	f.wantPinned(f.filled("data"), "ip-1")
}

func TestLongestNames(t *testing.T) {
	f := newFixture(t)
	f.useNamespace(f.ns + strings.Repeat("n", 63-len(f.ns)))
	name, class := strings.Repeat("c", 253), strings.Repeat("s", 253)
	f.class(class, retained)
	f.start()
	f.awaitWarning(f.claim(name, func(c *pvc) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }), "ProvisioningFailed", "Block")
	f.deleteClaim(name)
	first := f.filled(name, inClass(class))
	f.deleteClaim(name)
	if second := f.filled(name); dirOf(second) != f.pathOf(f.latest(newClaim(name))) || dirOf(second) == dirOf(first) {
		t.Fatalf("got %s and %s", dirOf(first), dirOf(second))
	}
	f.setPolicy(first, v1.PersistentVolumeReclaimDelete)
}

func TestClaimBeforeItsClass(t *testing.T) {
	f := newFixture(t)
	f.start()
	setDefault := func(value string) {
		patch := fmt.Sprintf(`{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":%q}}}`, value)
		f.do(admin.StorageV1().StorageClasses().Patch(ctx, "standard", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	}
	setDefault("false")
	defer setDefault("true")
	named, none := f.claim("named", inClass("late")), f.claim("none", inClass(""))
	f.filled("barrier", inClass("standard"))
	unnamed := f.claim("unnamed")
	if unnamed.Spec.StorageClassName != nil {
		t.Fatal("the claim was given a class on arrival")
	}

	resume := f.pauseControllers()
	f.class("late", func(c *storagev1.StorageClass) {
		c.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	})
	f.await("both claims have a PV", func() bool { return f.pv(nameFor(named)) != nil && f.pv(nameFor(unnamed)) != nil })
	resume()
	f.bound(named)
	if f.bound(unnamed).Spec.StorageClassName != "late" || f.pv(nameFor(none)) != nil {
		t.Fatalf("got %v", f.allPVs())
	}
}

func TestHandMadePVWinsOverANewVolume(t *testing.T) {
	f := newFixture(t)
	labels := map[string]string{"disk": "fast"}
	many := []v1.PersistentVolumeAccessMode{v1.ReadOnlyMany}
	changes := map[string]func(*pv){
		"free":     func(v *pv) { v.Spec.StorageClassName = "standard" },
		"selected": func(v *pv) { v.Spec.StorageClassName, v.Spec.AccessModes, v.Labels = "standard", many, labels },
		"reserved": func(v *pv) {
			v.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOncePod}
			v.Spec.ClaimRef = &v1.ObjectReference{Namespace: f.ns, Name: "reserved"}
		},
	}
	for name, change := range changes {
		defer f.deletePV(f.handMadePV(name, "/srv/"+name, change))
		f.await(name+" is Available", func() bool { return f.pv(name).Status.Phase == v1.VolumeAvailable })
	}
	f.start()

	resume := f.pauseControllers()
	var claims []*pvc
	for name := range changes {
		claims = append(claims, f.claim(name, func(c *pvc) {
			volume := f.pv(name)
			c.Spec.AccessModes, c.Spec.Selector = volume.Spec.AccessModes, &metav1.LabelSelector{MatchLabels: volume.Labels}
		}))
	}
	misfit := f.claim("misfit", func(c *pvc) { c.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany} })
	f.await("the claim that nothing fits has a PV", func() bool { return f.pv(nameFor(misfit)) != nil })
	resume()
	for _, claim := range claims {
		if f.bound(claim).Name != claim.Name || len(f.warnings(claim)) > 0 || len(f.allPVs()) != 4 {
			t.Fatalf("got %v and %v", f.allPVs(), f.warnings(claim))
		}
	}
}

func TestOtherProvisionersAreLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.class("theirs", func(c *storagev1.StorageClass) { c.Provisioner = "example.com/theirs" })
	claim := f.claim("theirs", inClass("theirs"))
	f.roundTrip()
	f.wantNoPVs()
	f.plant(f.path("theirs"), "theirs")
	f.keep(f.path("theirs"))
	volume := f.handMadePV("theirs", f.path("theirs"), provisionedFor(claim, "example.com/theirs"))
	f.bound(claim)
	f.deleteClaim("theirs")
	f.awaitReleased(volume)
	f.roundTrip()
	f.deletePV(volume)
	f.roundTrip()
}

func TestIdleAgentIsSilentAndKeepsToItsRights(t *testing.T) {
	f := newFixture(t)
	p := f.startBehindProxy(passAll, "--logging-format", "json")
	f.roundTrip()
	f.filled("data")
	awaitRenewals := func(n int) {
		n += len(p.callsWith("PUT"))
		f.await("the lock is renewed", func() bool { return len(p.callsWith("PUT")) >= n })
	}
	awaitRenewals(2)
	log, calls := f.agent.log(), len(p.callsWith(""))-len(p.callsWith(lockName))
	f.do(cluster("stock")) // as every `minikube start` does
	awaitRenewals(3)
	if f.agent.log() != log || len(p.callsWith(""))-len(p.callsWith(lockName)) != calls {
		t.Errorf("while idle, it logged %q; its calls were %q", strings.TrimPrefix(f.agent.log(), log), p.callsWith(""))
	}
	if len(p.callsWith(" 403")) > 0 || len(p.callsWith("POST /api/v1/persistentvolumes")) != 2 {
		t.Errorf("want two PVs made and nothing forbidden, got %q", p.callsWith(""))
	}
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) || strings.Contains(line, `"err"`) || strings.Contains(line, "deprecated") {
			t.Errorf("logged %s", line)
		}
	}
}
