// Package install puts the addon into a cluster and removes the addon again. An installer reads the cluster first, a
// plan then decides without I/O, and only then does the installer write.
package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// installer makes the requests of one install or uninstall. Once err is set, it sends and prints nothing more, and
// whatever it reads is empty. So a sequence of steps needs to check err only at its end.
type installer struct {
	plan
	ctx    context.Context
	client *cluster.Client
	err    error
}

// inspect reads all that a plan needs.
func inspect(ctx context.Context, client *cluster.Client, request Request) *installer {
	i := &installer{ctx: ctx, client: client}
	i.State = *i.read(cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Nodes, cluster.Reports,
		cluster.DaemonSets)
	i.wanted = request
	i.findDaemonSet()
	i.former = i.former.Keeping(i.agent(), nil)
	i.findLocalPaths()
	i.hasMinikubePod = i.get(ref{"v1", "Pod", metav1.NamespaceSystem, protocol.Name}, &v1.Pod{})
	return i
}

// findDaemonSet refuses whatever would give two installations, whose agents would compete for the same roots.
func (i *installer) findDaemonSet() {
	bound := i.Namespaces.Agents()
	if wanted := cmp.Or(i.wanted.Namespace, bound); wanted != bound && i.err == nil {
		i.Namespaces, i.err = kube.NamespacesOfAgentsIn(i.ctx, i.client.Core.RESTClient(), wanted)
	}
	for _, set := range i.DaemonSets {
		switch {
		case set.Name != protocol.Name:
		case set.Namespace == i.Namespaces.Agents():
			i.daemonSet = *set
		case set.Namespace == bound:
			i.failf(
				"storage-provisioner is installed in namespace %s, so nothing was changed; leave out --namespace, or first run `storage-provisioner uninstall`, which deletes no data",
				bound)
		case set.DeletionTimestamp == nil:
			// A DaemonSet to which the ClusterRoleBinding does not point is never adopted without --namespace, because
			// any user of its namespace could have created it.
			i.failf(
				"namespace %s has a DaemonSet of storage-provisioner that lacks the addon's permissions, so nothing was changed; "+
					"if that is your only installation, repair it with `storage-provisioner install -n %[1]s`; "+
					"otherwise run `kubectl -n %[1]s delete daemonset storage-provisioner`, which deletes no data",
				set.Namespace)
		}
	}
}

func (i *installer) failf(format string, args ...any) {
	i.err = cmp.Or(i.err, fmt.Errorf(format, args...))
}

func (i *installer) say(format string, args ...any) {
	if i.err == nil {
		i.client.Say(format, args...)
	}
}

func (i *installer) sayNotes() {
	for _, note := range i.notes {
		i.say("%s", note)
	}
	i.notes = nil
}

// report prints what was done to an object.
func (i *installer) report(object any, change string) {
	if i.wanted.DryRun {
		change += " (dry run)"
	}
	i.say("  %s: %s", object, change)
}

// read lists resources in all namespaces. It fails if any list is incomplete.
func (i *installer) read(resources ...string) *cluster.State {
	if i.err == nil {
		var state *cluster.State
		if state, i.err = i.client.Read(i.ctx, "", resources...); i.err == nil {
			for _, gap := range state.Unseen {
				i.failf(
					"cannot list the %s (%s); this command needs a working API server and a cluster administrator's credentials",
					gap.Resource, gap.Reason)
			}
			return state
		}
	}
	return &cluster.State{}
}

// ref names an object, or without a name all objects of a kind. Requests are built from it, because a typed client for
// each kind in the addon would make the binary much larger.
type ref struct{ apiVersion, kind, namespace, name string }

func refTo(object *manifest.Object) ref {
	return ref{object.GetAPIVersion(), object.GetKind(), object.GetNamespace(), object.GetName()}
}

func (i *installer) daemonSetRef() ref {
	return ref{"apps/v1", "DaemonSet", i.Namespaces.Agents(), protocol.Name}
}

func (r ref) String() string { return path.Join(strings.ToLower(r.kind), r.name) }

// isLock reports whether the object is one that the agents' leader election writes.
func (r ref) isLock() bool { return r.kind == "Lease" || r.kind == "Endpoints" }

func (i *installer) request(verb string, r ref) *rest.Request {
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: r.kind})
	prefix := "/apis"
	if r.apiVersion == "v1" {
		prefix = "/api"
	}
	request := i.client.Core.RESTClient().Verb(verb).AbsPath(prefix, r.apiVersion)
	return request.NamespaceIfScoped(r.namespace, r.namespace != "").Resource(resource.Resource).Suffix(r.name)
}

// send decodes the response. It reports false if the object does not exist, which is not an error.
func (i *installer) send(request *rest.Request, into any) bool {
	if i.err != nil {
		return false
	}
	result := request.Do(i.ctx)
	switch err := result.Error(); {
	case err == nil:
		data, _ := result.Raw()
		i.err = json.Unmarshal(data, into)
		return i.err == nil
	case apierrors.IsNotFound(err):
	case i.ctx.Err() != nil:
		i.failf("interrupted; it is safe to run the command again")
	case kube.Unreachable(err):
		i.err = kube.CannotReach(i.client.Config.Host, err)
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		i.failf("%w; this command needs a cluster administrator's credentials", err)
	default:
		i.failf("the request for %s failed: %w", request.URL().Path, err)
	}
	return false
}

func (i *installer) get(r ref, into any) bool { return i.send(i.request("GET", r), into) }

// metadataOf returns an object's metadata, which is empty if the object does not exist.
func (i *installer) metadataOf(r ref) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	i.get(r, object)
	return object
}

// list is for the objects of one namespace, and for the kinds that cluster.State lacks.
func list[T any](i *installer, r ref, labels, fields string) []*T {
	var all struct{ Items []*T }
	i.send(i.request("GET", r).Param("labelSelector", labels).Param("fieldSelector", fields), &all)
	return all.Items
}

// patch returns the object as the API server has stored it, or nil if the object does not exist.
func (i *installer) patch(r ref, kind types.PatchType, body any) (stored kube.Fields) {
	data, _ := json.Marshal(body) // every body is made of plain values
	request := i.request("PATCH", r).SetHeader("Content-Type", string(kind)).Param("fieldManager", protocol.Name)
	if kind == types.ApplyPatchType {
		request.Param("force", "true")
	}
	if i.wanted.DryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	i.send(request.Body(data), &stored)
	return stored
}

// remove deletes an object, and reports that under a name.
func (i *installer) remove(r ref, name any) {
	if !i.wanted.DryRun {
		i.send(i.request("DELETE", r), &struct{}{})
	}
	i.report(name, "deleted")
}
