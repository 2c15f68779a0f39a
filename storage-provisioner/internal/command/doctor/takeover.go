package doctor

import (
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

// checkTakenOver reports a provisioner whose name has been taken over, and that is running again.
func (d *diagnosis) checkTakenOver() (found []Finding) {
	for _, name := range d.Yielded {
		f := Finding{
			ID: "local-path-returned", Cause: fmt.Sprintf("local-path-provisioner is running again, so the agents have stopped provisioning volumes for %s. When such a claim is deleted, its data does not go to the trash, and its PV stays Terminating.", name),
			Evidence: evidencef("The agents run with --also-serve %s.", name),
			Cure: "Scale the Deployment of local-path-provisioner to zero, and disable whatever started it. On k3s, create " + localpath.K3sSkipFile + " on each server. To keep local-path-provisioner instead, run `" +
				d.ownCommand("install", "--also-serve=") + "` with your --image. In that flag, list any other provisioner names that the agents should keep serving.",
		}
		for _, pod := range d.Pods {
			if localpath.RivalOf(pod, d.Setup.LocalPathNamespaces) != name {
				continue
			}
			f.Evidence = append(f.Evidence, evidencef("Pod %s was created %s ago.", cluster.Key(pod), d.Age(pod.CreationTimestamp.Time))...)
			if deployment := placement.DeploymentOf(pod); deployment != "" {
				f.Commands = append(f.Commands, d.kubectl("-n", pod.Namespace, "scale", "deployment/"+deployment, "--replicas=0"))
			}
		}
		found = append(found, f)
	}
	return found
}
