//go:build linux

package roots

import (
	"os"
	"path"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Defaults returns the roots of an agent that is given none. minikube's stock pod can reach only /tmp.
func Defaults() []string {
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" || !minikubeRootVanishes() {
		return []string{volume.MinikubeRoot}
	} else if _, err := os.Stat(volume.MinikubeRoot); err == nil {
		return []string{volume.AddonRoot, volume.MinikubeRoot} // its volumes must still be reclaimed
	}
	return []string{volume.AddonRoot}
}

// CheckLasts returns a Problem if a reboot would delete a new volume in the root. r may be nil.
func (r *Root) CheckLasts() error {
	if r == nil || r.Path != volume.MinikubeRoot || !minikubeRootVanishes() {
		return nil
	}
	return volume.Problemf(volume.CodeRootVanishes,
		"The %s gets no new volumes, because it is in the machine's own /tmp, which a reboot may empty.", r).
		WithCure("Install the addon with the root %s, as in `storage-provisioner install --root %[1]s`, or bind-mount a lasting directory at %s and restart the agent. "+
			"Copy the data of existing volumes with a clone or an export.", volume.AddonRoot, r.Path)
}

func minikubeRootVanishes() bool {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	return err == nil && !hasLastingMount(string(mounts), volume.MinikubeRoot)
}

// hasLastingMount reports whether a directory from elsewhere on a disk is mounted at dir, as minikube does except with
// the drivers none and ssh. A pod's host path is always a mount, but then its source is dir itself.
func hasLastingMount(mountinfo, dir string) (lasts bool) {
	for line := range strings.Lines(mountinfo) {
		// The fourth field is the source's path in its filesystem, with any btrfs subvolume, and the fifth is the mount
		// point.
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] == dir {
			_, subvolume, _ := strings.Cut(fields[len(fields)-1], ",subvol=")
			// The last mount covers the others.
			lasts = fields[3] != path.Join(subvolume, dir) && !strings.Contains(line, " - tmpfs ")
		}
	}
	return lasts
}
