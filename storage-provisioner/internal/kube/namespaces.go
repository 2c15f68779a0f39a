package kube

import (
	"context"
	"encoding/json"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// FindNamespaces tells a command where the addon is installed. It goes by the bindings and not by labels, because
// whoever may create a pod can give it any label, and commands send volumes to the pods that they find.
// It returns the default if the addon is not installed, or if the user may not read the bindings.
func FindNamespaces(ctx context.Context, client rest.Interface) (protocol.Namespaces, error) {
	agents, err := subjectNamespace(ctx, client, "clusterrolebindings/"+protocol.AgentBinding)
	if agents == "" {
		return protocol.Namespaces{}, utilerrors.FilterOut(err, apierrors.IsForbidden)
	}
	return NamespacesOfAgentsIn(ctx, client, agents)
}

// NamespacesOfAgentsIn finds out where the agents of a namespace report.
func NamespacesOfAgentsIn(ctx context.Context, client rest.Interface, agents string) (protocol.Namespaces, error) {
	usual := protocol.AgentsIn(agents)
	for _, found := range []protocol.Namespaces{usual, usual.WithReportsBesideAgents()} {
		writer, err := subjectNamespace(ctx, client,
			"namespaces/"+found.Reports()+"/rolebindings/"+protocol.ReportsBinding)
		if err != nil {
			return usual, utilerrors.FilterOut(err, apierrors.IsForbidden)
		} else if writer == agents {
			return found, nil
		}
	}
	return usual, nil // the binding was deleted or never created, and `install` puts it in the usual namespace
}

// subjectNamespace returns the namespace of our ServiceAccount in a binding, or "" if there is no such binding.
func subjectNamespace(ctx context.Context, client rest.Interface, path string) (string, error) {
	data, err := client.Get().AbsPath("/apis/rbac.authorization.k8s.io/v1", path).MaxRetries(1).DoRaw(ctx)
	var binding struct{ Subjects []rbacv1.Subject }
	if err == nil {
		err = json.Unmarshal(data, &binding)
	}
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind && subject.Name == protocol.Name {
			return subject.Namespace, nil
		}
	}
	return "", utilerrors.FilterOut(err, apierrors.IsNotFound)
}
