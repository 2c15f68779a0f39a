package volumes

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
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

// addWorkloads finds the claims of each pod, also of those that StatefulSets and Deployments would create. A replica
// that has claims and no pod, as when its StatefulSet is scaled to zero, gets a waiting pod for the choice of a node.
func (s *state) addWorkloads() {
	s.claimsOf, s.units = map[Target][]string{}, map[string]*[]string{}
	for _, pod := range s.Pods {
		if !placement.Finished(pod) {
			s.addPod("pod", pod, pod.Spec)
		}
	}
	for _, deployment := range s.Deployments {
		s.addPod("deployment", deployment, deployment.Spec.Template.Spec)
	}
	pods, indexed := cluster.ByKey(s.Pods), len(s.Pods)
	for _, set := range s.StatefulSets {
		s.addPod("statefulset", set, templateOf(set))
		for _, claim := range s.Claims {
			if pod := replicaOf(set, claim); pod != nil {
				s.addPod("statefulset", set, pod.Spec)
				if key := cluster.Key(pod); pods[key] == nil {
					pods[key], s.Pods = pod, append(s.Pods, pod)
				}
			}
		}
	}
	if len(s.Pods) > indexed {
		s.Index()
	}
}

// replicaOf returns nil unless a claim is named TEMPLATE-SET-ORDINAL.
func replicaOf(set *appsv1.StatefulSet, claim *v1.PersistentVolumeClaim) *v1.Pod {
	for _, template := range set.Spec.VolumeClaimTemplates {
		ordinal, matches := strings.CutPrefix(claim.Name, template.Name+"-"+set.Name+"-")
		if _, err := strconv.ParseUint(ordinal, 10, 31); !matches || err != nil || claim.Namespace != set.Namespace {
			continue
		}
		pod := &v1.Pod{Spec: templateOf(set)}
		pod.Namespace, pod.Name, pod.Labels, pod.Spec.NodeName = set.Namespace, set.Name+"-"+
			ordinal, set.Spec.Template.Labels, ""
		for _, used := range set.Spec.VolumeClaimTemplates {
			source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: used.Name + "-" + pod.Name}
			pod.Spec.Volumes = append(pod.Spec.Volumes,
				v1.Volume{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: source}})
		}
		return pod
	}
	return nil
}

// templateOf leaves out the volumes that a claim template of the same name overrides.
func templateOf(set *appsv1.StatefulSet) v1.PodSpec {
	spec := *set.Spec.Template.Spec.DeepCopy()
	for _, template := range set.Spec.VolumeClaimTemplates {
		spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == template.Name })
	}
	return spec
}

// addPod takes one pod of a workload. What the pod only reads, or loses when it is deleted, is no part of its data.
func (s state) addPod(kind string, workload metav1.Object, pod v1.PodSpec) {
	t := Target{Kind: kind, Name: workload.GetName(), Namespace: workload.GetNamespace()}
	var unit []string
	for _, source := range pod.Volumes {
		if claim := source.PersistentVolumeClaim; claim != nil && !claim.ReadOnly {
			key := t.Namespace + "/" + claim.ClaimName
			if s.claimsOf[t] = append(s.claimsOf[t], key); s.hasData(key) {
				unit = append(unit, s.unitOf(key)...)
			}
		}
	}
	unit = sets.List(sets.New(unit...))
	for _, key := range unit {
		s.units[key] = &unit
	}
}

func (s state) hasData(key string) bool {
	claim := s.ClaimsByKey[key]
	return claim != nil && (claim.Spec.VolumeName != "" || volume.HasOrigin(claim) && volume.SnapshotName(claim) == "")
}

func (s state) unitOf(key string) []string { return *cmp.Or(s.units[key], &[]string{key}) }

func belongsToPod(claim metav1.Object) bool {
	owner := metav1.GetControllerOf(claim)
	return owner != nil && owner.Kind == "Pod"
}

// readSet returns the sorted keys of a set's claims, which must be whole. A name that is no claim's is left for the
// verb to look up.
func (c *Cluster) readSet(ctx context.Context, set Set) (state, []string, error) {
	s, err := c.readWithPods(ctx, set.namespace())
	if err != nil {
		return s, nil, err
	}
	keys := sets.New[string]()
	for _, t := range set.Targets {
		found := s.claimsOf[Target{Kind: t.Kind, Name: t.Name, Namespace: t.Namespace}]
		for _, claim := range s.Claims {
			isTransient := volume.SnapshotName(claim) != "" || belongsToPod(claim)
			switch key := cluster.Key(claim); {
			case t.Kind != "", t.Namespace != "" && claim.Namespace != t.Namespace:
			case t.Name != "":
				if volume.SnapshotName(claim) == t.Name && s.ClaimsByKey[t.key()] == nil {
					found = append(found, key)
				}
			case !set.Selector.Matches(labels.Set(claim.Labels)),
				isTransient && (!set.Separately || t.Namespace == ""):
			case s.hasData(key):
				found = append(found, key)
			default:
				c.Say("Skipped: claim %s has no volume yet.", key)
			}
		}
		switch keys.Insert(found...); {
		case found != nil, t.Namespace == "":
		case t.Kind != "":
			return s, nil, fmt.Errorf(
				"namespace %s has no %s %s that keeps data in a claim, or you may not list it; run `kubectl get %[2]s,pvc -n %[1]s`",
				t.Namespace, t.Kind, t.Name)
		case t.Name == "":
			return s, nil, fmt.Errorf("namespace %s has no volume to take; check -n, and the selector if you gave one",
				t.Namespace)
		default:
			keys.Insert(t.key())
		}
	}
	sorted := sets.List(keys)
	return s, sorted, s.checkWhole(set, sorted, slices.Clone)
}

// checkWhole fails if claims are only a part of a pod's, unless the user has asked for that. arguments turns the
// names of all the pod's claims into what the command would need for them.
func (s state) checkWhole(set Set, keys []string, arguments func(names []string) []string) error {
	whole := sets.New[string]()
	for _, key := range keys {
		whole.Insert(s.unitOf(key)...)
	}
	missing := sets.List(whole.Difference(sets.New(keys...)))
	if set.Partial || set.Separately || len(missing) == 0 {
		return nil
	}
	var names []string
	for _, key := range sets.List(whole) {
		names = append(names, path.Base(key))
	}
	return fmt.Errorf(
		"a pod also keeps data in %s, and would find data of different moments in its volumes; for the whole pod, run `storage-provisioner %s -n %s %s`, or add --partial to go ahead with a part",
		describeClaims(missing), set.Command, path.Dir(keys[0]), strings.Join(arguments(names), " "))
}

// describeClaims names a set in a message.
func describeClaims(keys []string) string {
	if len(keys) == 1 {
		return "claim " + keys[0]
	}
	return "claims " + text.Some(keys, ", ")
}
