package volumes

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Set is the claims that a verb acts on together. A single claim is a set of one.
type Set struct {
	Targets              []Target // at least one; a Target with no name stands for the claims that match the Selector
	Selector             labels.Selector
	Partial, RestartPods bool
	// Command is the verb and the flags that were typed, as a shell takes them, without the namespace and the claims.
	// ClusterFlags are those of its flags that choose the cluster.
	Command, ClusterFlags string
	// Separately is for an export of everything: the claims of each pod, and not all, are of one instant and fail
	// together.
	Separately bool
}

func (set Set) namespace() string { return set.Targets[0].Namespace }

func targetOf(key string) Target {
	namespace, name, _ := strings.Cut(key, "/")
	return Target{Name: name, Namespace: namespace, Chosen: true}
}

// workloads is a state that also knows the pods which StatefulSets and Deployments would create.
type workloads struct {
	state
	claimsOf map[Target][]string  // the keys of the claims that each pod or workload keeps its data in
	units    map[string]*[]string // by a claim's key, the claims that share a pod with it or with each other
}

func (c *Cluster) readWorkloads(ctx context.Context, namespace string) (workloads, error) {
	s, err := c.readWithPods(ctx, namespace, cluster.StatefulSets, cluster.Deployments)
	if err != nil {
		return workloads{}, err
	}

	w := workloads{s, map[Target][]string{}, map[string]*[]string{}}
	for _, pod := range s.Pods {
		if !placement.Finished(pod) {
			w.add("pod", pod, pod.Spec)
		}
	}
	for _, deployment := range s.Deployments {
		w.add("deployment", deployment, deployment.Spec.Template.Spec)
	}
	for _, set := range s.StatefulSets {
		w.add("statefulset", set, templateOf(set))
		for _, claim := range s.Claims {
			if pod := replicaOf(set, claim); pod != nil {
				w.add("statefulset", set, pod.Spec)
			}
		}
	}
	return w, nil
}

// add takes one pod of a workload. What the pod only reads, or loses when it is deleted, is no part of its data.
func (w workloads) add(kind string, workload metav1.Object, pod v1.PodSpec) {
	t := Target{Kind: kind, Name: workload.GetName(), Namespace: workload.GetNamespace()}
	var unit []string
	for _, source := range pod.Volumes {
		if claim := source.PersistentVolumeClaim; claim != nil && !claim.ReadOnly {
			key := t.Namespace + "/" + claim.ClaimName
			if w.claimsOf[t] = append(w.claimsOf[t], key); w.hasData(key) {
				unit = append(unit, w.unitOf(key)...)
			}
		}
	}
	unit = sets.List(sets.New(unit...))
	for _, key := range unit {
		w.units[key] = &unit
	}
}

func (s state) hasData(key string) bool {
	claim := s.ClaimsByKey[key]
	return claim != nil && (claim.Spec.VolumeName != "" || volume.HasOrigin(claim))
}

func (w workloads) unitOf(key string) []string { return *cmp.Or(w.units[key], &[]string{key}) }

// isTransient is true of a snapshot, and of a claim that is deleted with its pod.
func isTransient(claim *v1.PersistentVolumeClaim) bool {
	return volume.SnapshotName(claim) != "" || belongsToPod(claim)
}

func belongsToPod(claim metav1.Object) bool {
	owner := metav1.GetControllerOf(claim)
	return owner != nil && owner.Kind == "Pod"
}

// resolve returns the sorted keys of a set's claims. A name that is no claim's is left for the verb to look up.
func (c *Cluster) resolve(w workloads, set Set) ([]string, error) {
	keys := sets.New[string]()
	for _, t := range set.Targets {
		found := w.claimsOf[Target{Kind: t.Kind, Name: t.Name, Namespace: t.Namespace}]
		for _, claim := range w.Claims {
			switch key := cluster.Key(claim); {
			case t.Kind != "", t.Namespace != "" && claim.Namespace != t.Namespace:
			case t.Name != "":
				if volume.SnapshotName(claim) == t.Name && w.ClaimsByKey[t.key()] == nil {
					found = append(found, key)
				}
			case !set.Selector.Matches(labels.Set(claim.Labels)),
				isTransient(claim) && (!set.Separately || t.Namespace == ""):
			case w.hasData(key):
				found = append(found, key)
			default:
				c.Say("Skipped: claim %s has no volume yet.", key)
			}
		}
		switch keys.Insert(found...); {
		case found != nil, t.Namespace == "":
		case t.Kind != "":
			return nil, fmt.Errorf(
				"namespace %s has no %s %s that keeps data in a claim, or you may not list it; run `kubectl get %[2]s,pvc -n %[1]s`",
				t.Namespace, t.Kind, t.Name)
		case t.Name == "":
			return nil, fmt.Errorf("namespace %s has no volume to take; check -n, and the selector if you gave one",
				t.Namespace)
		default:
			keys.Insert(t.key())
		}
	}
	return sets.List(keys), nil
}

// checkWhole fails if claims are only a part of a pod's, unless the user has asked for that. arguments turns the
// names of all the pod's claims into what the command would need for them.
func (w workloads) checkWhole(set Set, keys []string, arguments func(names []string) []string) error {
	whole := sets.New[string]()
	for _, key := range keys {
		whole.Insert(w.unitOf(key)...)
	}
	missing := sets.List(whole.Difference(sets.New(keys...)))
	if set.Partial || set.Separately || len(missing) == 0 {
		return nil
	}
	cure := fmt.Sprintf("for the whole pod, run `storage-provisioner %s -n %s %s`, or",
		set.Command, path.Dir(keys[0]), strings.Join(arguments(baseNames(sets.List(whole))), " "))
	for _, key := range missing {
		if _, err := w.bound(key); err != nil {
			cure = key + " has no Bound volume of ours, so"
		}
	}
	return fmt.Errorf(
		"a pod also keeps data in %s, and would find data of different moments in its volumes; %s add --partial to go ahead with a part",
		describeClaims(missing), cure)
}

// readSet returns the claims of a set, which must be whole.
func (c *Cluster) readSet(ctx context.Context, set Set) (w workloads, keys []string, err error) {
	if w, err = c.readWorkloads(ctx, set.namespace()); err != nil {
		return w, nil, err
	} else if keys, err = c.resolve(w, set); err != nil {
		return w, nil, err
	}
	return w, keys, w.checkWhole(set, keys, slices.Clone)
}

// describeClaims names a set in a message.
func describeClaims(keys []string) string {
	if len(keys) == 1 {
		return "claim " + keys[0]
	}
	return "claims " + text.Some(keys, ", ")
}

func baseNames(keys []string) (names []string) {
	for _, key := range keys {
		names = append(names, path.Base(key))
	}
	return names
}
