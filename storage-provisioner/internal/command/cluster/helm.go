package cluster

import (
	"regexp"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
)

// installCommand begins each command that a cure gives for changing the agents.
const installCommand = "storage-provisioner install"

var (
	installWithFlags = regexp.MustCompile(installCommand + "\\b[^`]*")

	asHelmFlags = strings.NewReplacer(
		"--image ", "--set image=", "--root ", "--set 'roots[0]'=", "--shared-root ", "--set sharedRoot=",
		"--sized-volumes", "--set sizedVolumes=true", "--also-serve=", "--set-json 'alsoServe=[]'",
		"--volume-snapshots", "--set volumeSnapshots=true",
		"--context=", "--kube-context=", "--as=", "--kube-as-user=", "--as-group=", "--kube-as-group=")

	withChartValues = strings.NewReplacer(
		" --root", " --root (in the chart, roots)", " --shared-root", " --shared-root (in the chart, sharedRoot)",
		" --sized-volumes", " --sized-volumes (in the chart, sizedVolumes)",
		" --volume-snapshots", " --volume-snapshots (in the chart, volumeSnapshots)",
		" --trash-retention", " --trash-retention (in the chart, trashRetention)")
)

// ForInstaller rewrites a cure if Helm manages the addon. Agents do not know how they were installed, so all cures are
// written for the verb install, which refuses to change a Helm release.
func (s *State) ForInstaller(cure string) string {
	for _, set := range s.DaemonSets {
		if release := localpath.HelmRelease(set); release != "" && set.Namespace == s.Namespaces.Agents() {
			return withChartValues.Replace(installWithFlags.ReplaceAllStringFunc(cure, func(command string) string {
				return "helm upgrade " + release + " -n " + set.Namespace + " CHART --reset-then-reuse-values" +
					asHelmFlags.Replace(command[len(installCommand):])
			}))
		}
	}
	return cure
}
