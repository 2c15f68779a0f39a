package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file finds local-path-provisioner, stops it and starts it again. takeover.go makes the plan.

// annWasReplicas on its Deployment tells uninstall how far to scale it up.
const annWasReplicas = "storage-provisioner/was-replicas"

// localPath is one installation of local-path-provisioner.
type localPath struct {
	*appsv1.Deployment
	provisioner string
	config      localpath.Config // read only for a take-over
}

func (l localPath) String() string { return "deployment/" + l.Name + " in " + l.Namespace }

func (l localPath) path() string {
	return "/apis/apps/v1/namespaces/" + l.Namespace + "/deployments/" + l.Name
}

func (l localPath) replicas() int32 { return ptr.Deref(l.Spec.Replicas, 1) }

func (l localPath) scaleCommand() string {
	return "kubectl -n " + l.Namespace + " scale deployment/" + l.Name + " --replicas=0"
}

func (c *Cluster) findLocalPaths(ctx context.Context) (found []localPath, err error) {
	var all struct{ Items []*appsv1.Deployment }
	_, err = c.read(ctx, "/apis/apps/v1/deployments", &all)
	for _, deployment := range all.Items {
		if name := localpath.ProvisionerOf(deployment.Spec.Template.Spec); name != "" {
			found = append(found, localPath{Deployment: deployment, provisioner: name})
		}
	}
	return found, err
}

const byHand = "install with --also-serve PROVISIONER and a --root for each of its paths, as docs/from-local-path.md shows"

func (c *Cluster) readLocalPathConfigs(ctx context.Context, s *state) error {
	if s.localPathsErr != nil {
		return s.localPathsErr
	} else if len(s.localPaths) == 0 && len(s.Setup.AlsoServe) == 0 {
		return errors.New("the cluster has no Deployment of local-path-provisioner, so nothing was changed; to serve the classes and the data that it has left, " + byHand)
	}
	for i, l := range s.localPaths {
		source := localpath.SourceOf(l.Spec.Template.Spec)
		var object v1.ConfigMap
		_, err := c.read(ctx, "/api/v1/namespaces/"+l.Namespace+"/configmaps/"+source.ConfigMap, &object)
		if err != nil {
			return err
		} else if s.localPaths[i].config, err = localpath.ReadConfig(source, object.Data); l.provisioner == localpath.UnknownProvisioner {
			err = errors.New("its provisioner name is in a variable")
		}
		if err != nil {
			return fmt.Errorf("%s cannot be taken over, so nothing was changed: %w; correct that, or scale it to zero and %s", l, err, byHand)
		}
	}
	return nil
}

// stopLocalPaths comes after the agents are serving, so that a cluster on which they cannot start keeps its storage.
func (c *Cluster) stopLocalPaths(ctx context.Context, all []localPath, timeout time.Duration) error {
	for _, l := range all {
		replicas := cmp.Or(l.Annotations[annWasReplicas], strconv.Itoa(int(max(1, l.replicas()))))
		if err := c.scale(ctx, l, 0, replicas); err != nil {
			return err
		}
	}
	for _, l := range all {
		if !c.dryRun && timeout > 0 {
			if err := c.waitUntilStopped(ctx, l, timeout); err != nil {
				return err
			}
			c.printf("The pods of %s are gone, and storage-provisioner serves %s.", l, l.provisioner)
		}
		if err := c.removeHelperPods(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

// removeHelperPods does what local-path-provisioner would have done next. A helper pod that started
// later, as after a slow image pull, could remove a directory that is a new volume's by then.
func (c *Cluster) removeHelperPods(ctx context.Context, l localPath) error {
	folder := "/api/v1/namespaces/" + l.Namespace + "/pods"
	pods, err := list[v1.Pod](ctx, c, folder, &v1.PodList{}, metav1.ListOptions{})
	for _, pod := range slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !localpath.IsHelperPod(pod) }) {
		if err := c.remove(ctx, folder+"/"+pod.Name); err != nil {
			return err
		}
		c.reportChange("pod/"+pod.Name+" in "+l.Namespace, "deleted, since it is a helper pod that was left over")
	}
	return err
}

func (c *Cluster) scale(ctx context.Context, l localPath, replicas int, wasReplicas any) error {
	change := kube.Annotation(annWasReplicas, wasReplicas)
	change["spec"] = kube.Fields{"replicas": replicas}
	if err := c.patch(ctx, types.MergePatchType, l.path(), change); err != nil {
		return fmt.Errorf("cannot scale %s: %w", l, err)
	}
	c.reportChange(l.String(), fmt.Sprint("scaled to ", replicas))
	return nil
}

func (c *Cluster) waitUntilStopped(ctx context.Context, l localPath, timeout time.Duration) error {
	start := time.Now()
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		latest := localPath{Deployment: &appsv1.Deployment{}}
		if exists, err := c.read(ctx, l.path(), latest.Deployment); err != nil {
			return false, err
		} else if exists && latest.replicas() > 0 {
			return false, fmt.Errorf("something has scaled %s up again, so it keeps serving %s; `kubectl get -o yaml --show-managed-fields` shows which program writes the Deployment; stop that program, and install again", l, l.provisioner)
		}
		pods, err := list[v1.Pod](ctx, c, "/api/v1/pods", &v1.PodList{}, metav1.ListOptions{})
		i := slices.IndexFunc(pods, func(pod *v1.Pod) bool {
			return localpath.RivalOf(pod, []string{l.Namespace}) == l.provisioner
		})
		if i >= 0 && time.Since(start) > timeout {
			err = fmt.Errorf("pod %s is still there after %v, and the agents serve %s only once it is gone; if its node is down, delete it with --force", cluster.Key(pods[i]), timeout, l.provisioner)
		}
		return i < 0, err
	})
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

// giveBack starts each local-path-provisioner that was taken over under the former setup, and is not under s.Setup.
func (c *Cluster) giveBack(ctx context.Context, s *state, former volume.Setup) error {
	for _, l := range s.localPaths {
		was, marked := l.Annotations[annWasReplicas]
		if s.Setup.Serves(l.provisioner) || !marked && !former.Serves(l.provisioner) {
			continue
		}
		replicas, _ := strconv.Atoi(was)
		if err := c.scale(ctx, l, cmp.Or(int(l.replicas()), max(1, replicas)), nil); err != nil {
			return err
		}
		c.printf("local-path-provisioner serves %s again. From its release 0.0.23, it can also delete the volumes that storage-provisioner created under that name.", l.provisioner)
		if keeper := localpath.KeeperOf(l); keeper.Name != "" {
			c.printf("Undo what you changed to keep %s from starting it.", keeper.Name)
		}
	}
	return nil
}

// chooseLocalPathNamespaces records where each local-path-provisioner that is taken over runs. Once that is recorded,
// a Deployment that answers to a served name in another namespace is a tenant's, and is ignored.
func (s *state) chooseLocalPathNamespaces(takeOver bool) {
	known := s.Setup.LocalPathNamespaces
	s.localPaths = slices.DeleteFunc(s.localPaths, func(l localPath) bool {
		return len(known) > 0 && s.Setup.Serves(l.provisioner) && !slices.Contains(known, l.Namespace)
	})
	for _, l := range s.localPaths {
		if (takeOver || s.Setup.Serves(l.provisioner)) && !slices.Contains(s.Setup.LocalPathNamespaces, l.Namespace) {
			s.Setup.LocalPathNamespaces = append(s.Setup.LocalPathNamespaces, l.Namespace)
		}
	}
}

// localPathNotes is for an installation with no take-over.
func (s *state) localPathNotes() (notes []string) {
	for _, l := range s.localPaths {
		switch {
		case !s.Setup.Serves(l.provisioner):
			notes = append(notes, fmt.Sprintf("local-path-provisioner (%s) is left alone. To serve its classes and volumes too, with no data copied, add --take-over local-path.", l))
		case l.replicas() > 0:
			notes = append(notes, fmt.Sprintf("The agents serve %s only once the pods of local-path-provisioner are gone. Run `%s`.", l.provisioner, l.scaleCommand()))
		}
	}
	return notes
}
