//go:build linux

package roots

import (
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestWhereMinikubesRootLasts(t *testing.T) {
	const dir = "/tmp/hostpath-provisioner"
	mount := func(source, target, kind string) string {
		return strings.Join([]string{"36 35 253:1", source, target, "rw shared:1 -", kind, "/dev/vda1 rw\n"}, " ")
	}
	onBtrfs := func(source string) string {
		return strings.TrimSpace(mount(source, dir, "btrfs")) + ",subvolid=256,subvol=/@\n"
	}
	onVM, inDocker := mount("/hostpath-provisioner", dir, "ext4"),
		mount("/var/lib/docker/volumes/m/_data"+dir, dir, "xfs")
	for name, c := range map[string]struct {
		mounts string
		want   bool
	}{
		"the stock pod on a VM":             {mount("/tmp", "/tmp", "tmpfs") + onVM, true},
		"the addon with the driver docker":  {inDocker, true},
		"the stock pod with no driver":      {mount("/tmp", "/tmp", "ext4"), false},
		"the addon with no driver":          {mount(dir, dir, "ext4"), false},
		"the addon where /tmp is in memory": {mount("/hostpath-provisioner", dir, "tmpfs"), false},
		"a disk that was mounted later":     {mount(dir, dir, "ext4") + mount("/", dir, "xfs"), true},
		"the addon with no driver on btrfs": {onBtrfs("/@" + dir), false},
		"the driver docker on btrfs":        {onBtrfs("/@/var/lib/docker/volumes/m/_data/hostpath-provisioner"), true},
		"no pod and no mount":               {mount("/", "/", "ext4"), false},
	} {
		if got := hasLastingMount(c.mounts, dir); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOnlyAPodDefaultsToTheMachinesTmp(t *testing.T) {
	if !minikubeRootVanishes() {
		t.Skip("this machine has minikube's mount")
	}
	for server, want := range map[string]string{"": volume.AddonRoot, "127.0.0.1": volume.MinikubeRoot} {
		if t.Setenv("KUBERNETES_SERVICE_HOST", server); Defaults()[0] != want {
			t.Errorf("with the server %q: got %q", server, Defaults())
		}
	}
}
