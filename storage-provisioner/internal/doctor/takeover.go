package doctor

import (
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

// checkTakenOver reports a provisioner whose name has been taken over, and that is running again.
func (d *diagnosis) checkTakenOver() (found []Finding) {
	for _, name := range d.Yielded {
		f := Finding{
			ID: "local-path-returned", Cause: fmt.Sprintf("local-path-provisioner has a pod, so the agents have stopped serving %s. The data of its claims is now deleted with no trash, and their PVs then stay Terminating.", name),
			Evidence: evidencef("The agents run with --also-serve %s.", name),
			Cure: "Scale its Deployment to zero, and stop whatever has started it: on k3s, create " + localpath.K3sSkipFile + " on each server. To keep it instead, run `" +
				d.ownCommand("install", "--also-serve=") + "` with your --image, and name any other provisioner that is to stay taken over.",
		}
		for _, pod := range d.Pods {
			if localpath.ProvisionerOf(pod.Spec) != name || workload.Finished(pod) {
				continue
			}
			f.Evidence = append(f.Evidence, evidencef("Pod %s was created %s ago.", clusterstate.Key(pod), d.Age(pod.CreationTimestamp.Time))...)
			if deployment := workload.DeploymentOf(pod); deployment != "" {
				f.Commands = append(f.Commands, d.kubectl("-n", pod.Namespace, "scale", "deployment/"+deployment, "--replicas=0"))
			}
		}
		found = append(found, f)
	}
	return found
}
