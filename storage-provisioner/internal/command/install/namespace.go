package install

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// annHelmRelease is on every object that Helm has installed.
const annHelmRelease = "meta.helm.sh/release-name"

// checkNotHelm refuses to change a Helm release, because Helm's next upgrade would undo the change or fail on it.
// command is the Helm command to use instead, with %s for the release.
func (s *state) checkNotHelm(command string) error {
	if name := s.daemonSet.Annotations[annHelmRelease]; name != "" {
		return fmt.Errorf("the Helm release %s manages this installation, so nothing was changed; %s", name, fmt.Sprintf(command, name+" -n "+s.daemonSet.Namespace))
	}
	return nil
}

// findInstallation sets c.namespaces, and returns the installed DaemonSet or an empty one. It refuses whatever would
// give two installations, whose agents would compete for the same roots with different options.
func (c *Cluster) findInstallation(ctx context.Context, wanted string) (installed appsv1.DaemonSet, err error) {
	if c.namespaces, err = kube.FindNamespaces(ctx, c.client); err != nil {
		return installed, c.explainError(ctx, err)
	}
	exists, err := c.read(ctx, c.daemonSetPath(), &installed)
	switch {
	case err != nil, wanted == "", wanted == c.namespaces.Agents():
	case exists:
		err = fmt.Errorf("storage-provisioner is installed in namespace %s, so nothing was changed; leave out --namespace, "+
			"or first run `storage-provisioner uninstall`, which deletes no data", c.namespaces.Agents())
	default:
		if c.namespaces, err = kube.NamespacesOfAgentsIn(ctx, c.client, wanted); err == nil {
			_, err = c.read(ctx, c.daemonSetPath(), &installed)
		}
	}
	if err != nil {
		return installed, err
	}
	return installed, c.checkNoOtherDaemonSet(ctx)
}

// checkNoOtherDaemonSet finds an installation to which the ClusterRoleBinding does not point. Such a DaemonSet is never
// adopted without --namespace, because any user of its namespace could have created it.
func (c *Cluster) checkNoOtherDaemonSet(ctx context.Context) error {
	all, err := list[appsv1.DaemonSet](ctx, c, "/apis/apps/v1/daemonsets", &appsv1.DaemonSetList{}, metav1.ListOptions{LabelSelector: protocol.Selector})
	if apierrors.IsForbidden(err) {
		return nil // credentials that were enough for the first release may not allow this
	}
	for _, other := range all {
		if other.Name == protocol.Name && other.Namespace != c.namespaces.Agents() && other.DeletionTimestamp == nil {
			return fmt.Errorf("namespace %s has a DaemonSet of storage-provisioner that lacks the addon's permissions, so nothing was changed; "+
				"if that is your only installation, repair it with `storage-provisioner install -n %[1]s`; "+
				"otherwise run `kubectl -n %[1]s delete daemonset %s`, which deletes no data", other.Namespace, protocol.Name)
		}
	}
	return err
}

// createNamespace creates the agents' namespace if it is missing. Pod Security allows host paths only at the level privileged.
// The namespace does not get our label, so uninstall keeps it together with whatever else is in it by then.
func (c *Cluster) createNamespace(ctx context.Context) error {
	if c.namespaces.Agents() == (protocol.Namespaces{}).Agents() {
		return nil
	} else if existing, err := c.metadataOf(ctx, c.agentsPath("")); err != nil || existing.UID != "" {
		return err
	}
	return c.apply(ctx, &manifest.Object{Object: kube.Fields{"apiVersion": "v1", "kind": "Namespace", "metadata": kube.Fields{
		"name": c.namespaces.Agents(), "labels": kube.Fields{"pod-security.kubernetes.io/enforce": "privileged"},
	}}})
}
