package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// annTemplateHash distinguishes this installation's pods from the pods of an earlier installation.
	annTemplateHash = "storage-provisioner/template-hash"
	// annDefaultClass on the DaemonSet keeps an upgrade from undoing --default-class=none.
	annDefaultClass = "storage-provisioner/default-class"
)

var errInterrupted = errors.New("interrupted; it is safe to run the command again")

// ErrNoImage is returned for a first installation that names no image.
var ErrNoImage = errors.New("--image is required for a first installation, such as --image localhost/storage-provisioner:dev after `make image`")

// Options are what the user asked for.
type Options struct {
	Image        string   // "" to keep the installed one
	Namespace    string   // "" for the installed one, or else the default
	Roots        []string // empty to let Install choose
	DefaultClass string   // Auto, None, or one of our classes
	Listen       *string  // nil to keep the installed value
	Timeout      time.Duration

	TrashRetention string // "" to keep the installed value
	SizedVolumes   *bool  // nil to keep the installed value

	TakeOver bool // of local-path-provisioner
	// Each of these is nil to keep the installed value.
	AlsoServe           *[]string
	ClassRoots          map[string]string
	SharedRoot          *string
	LocalPathNamespaces *[]string
}

// Install applies the addon and waits until the agents are serving. It makes every decision before the first write.
func (c *Cluster) Install(ctx context.Context, options Options) error {
	s, err := c.readState(ctx, options.Namespace)
	if err != nil {
		return err
	}
	if err := cmp.Or(s.checkNotHelm("change it with `helm upgrade %s CHART --reset-then-reuse-values --set NAME=VALUE`"), s.checkNoMinikubePod()); err != nil {
		return err
	}
	if options.Image = cmp.Or(options.Image, s.installedImage()); options.Image == "" {
		return ErrNoImage
	}
	former := s.Setup
	roots, notes, err := c.chooseRootsAndSetup(ctx, s, options)
	if err != nil {
		return err
	}
	addon := manifest.Options{
		Image: options.Image, Roots: roots, DefaultClass: options.DefaultClass, Setup: s.Setup, Namespaces: c.namespaces,
		Listen:         ptr.Deref(options.Listen, manifest.ListenIn(s.installedArgs())),
		TrashRetention: cmp.Or(options.TrashRetention, manifest.RetentionIn(s.installedArgs())),
		SizedVolumes:   ptr.Deref(options.SizedVolumes, manifest.SizedIn(s.installedArgs())),
	}
	if err := cmp.Or(addon.Check(), s.checkKeepsSizedVolumes(addon)); err != nil {
		return err
	}
	classes, err := s.planClasses(options.DefaultClass, addon.SizedVolumes)
	if err != nil {
		return err
	}
	c.printf("Installing %s in the cluster at %s, with volumes in %s", options.Image, c.host, strings.Join(roots, " and "))
	addon.DefaultClass = classes.defaultClass
	if err := c.createNamespace(ctx); err != nil {
		return err
	}
	templateHash, err := c.applyAll(ctx, s, addon, classes)
	if err != nil {
		return err
	}
	if err := c.patchClasses(ctx, classes.patches); err != nil {
		return err
	}
	if err := c.finishOptionalParts(ctx, s, addon, former); err != nil {
		return err
	}
	c.printAll(slices.Concat(notes, s.releasedNotes(roots), classes.notes))
	c.warnOfAddonManager(s)
	waits := !c.dryRun && options.Timeout > 0
	if waits {
		err = c.waitUntilServing(ctx, templateHash, options.Timeout)
	}
	choseMinikubeRoot := len(options.Roots) == 0 && roots[0] == volume.MinikubeRoot
	if waits && err == nil && choseMinikubeRoot && c.minikubeRootVanishes(ctx) {
		c.printf("The root %s does not survive a reboot here, so new volumes go to %s.", roots[0], volume.AddonRoot)
		others := slices.DeleteFunc(roots[1:], func(root string) bool { return root == volume.AddonRoot })
		options.Roots = append([]string{volume.AddonRoot}, others...)
		return c.Install(ctx, options)
	}
	// An older image is also a likely reason why the agents do not start. Agents that are about to be replaced do not matter.

	if err != nil {
		return err
	}
	if err := c.switchProvisioners(ctx, s, former, options); err != nil {
		return err
	} else if c.dryRun {
		c.printf("This was a dry run, and nothing was changed.")
	}
	return c.reportClaimsWithoutClass(ctx, s, classes)
}

// chooseRootsAndSetup leaves the setup in s. It prints the plan of a take-over, also of one that cannot go ahead yet.
func (c *Cluster) chooseRootsAndSetup(ctx context.Context, s *state, options Options) (roots, notes []string, err error) {
	setupNotes, err := s.chooseSetup(options)
	if err != nil {
		return nil, nil, err
	} else if roots, notes, err = s.chooseRoots(options.Roots); err != nil {
		return nil, nil, err
	} else if notes = append(notes, setupNotes...); !options.TakeOver {
		return roots, slices.Concat(notes, s.unusedNameNotes(), s.localPathNotes()), nil
	} else if err := c.readLocalPathConfigs(ctx, s); err != nil {
		return nil, nil, err
	}
	roots, plan, err := s.planTakeOver(roots, options.ClassRoots)
	c.printAll(plan)
	return roots, notes, cmp.Or(err, s.checkStaysStopped())
}

// finishOptionalParts says which of sized volumes and a shared root are on, and removes the objects of the others.
func (c *Cluster) finishOptionalParts(ctx context.Context, s *state, addon manifest.Options, former volume.Setup) error {
	if addon.SizedVolumes {
		c.printf("Sized volumes are on, so the agents' pods are privileged.")
	} else if err := c.removeSizedObjects(ctx, s); err != nil {
		return err
	}
	if addon.Setup.SharedRoot == "" {
		return c.removeSharedObjects(ctx, s, former)
	}
	c.printf("The shared root is %s. `storage-provisioner doctor` names each node on which that storage is not mounted.", addon.Setup.SharedRoot)
	if len(s.Nodes) == 1 && former.SharedRoot != addon.Setup.SharedRoot {
		c.printf("The cluster has only one node, so the agent cannot check that the path is shared storage. It uses whatever is at that path now.")
	}
	return nil
}

// switchProvisioners stops the provisioners that are taken over, and gives back the names that are no longer served.
func (c *Cluster) switchProvisioners(ctx context.Context, s *state, former volume.Setup, options Options) error {
	if err := c.giveBack(ctx, s, former); err != nil {
		return err
	} else if _, err := c.removeFinalizers(ctx, s.Setup.ServesPV); err != nil || !options.TakeOver {
		return err
	}
	return c.stopLocalPaths(ctx, s.localPaths, options.Timeout)
}

// applyAll applies the addon's objects, and returns the template hash that the new pods will carry.
func (c *Cluster) applyAll(ctx context.Context, s *state, options manifest.Options, classes classPlan) (templateHash string, err error) {
	for _, object := range manifest.Objects(options) {
		switch object.GetKind() {
		case manifest.PolicyKind, manifest.PolicyKind + "Binding":
			if !s.hasPolicies {
				c.reportChange(nameOf(object), "left out, since it needs Kubernetes 1.30")
				continue
			}
		case "StorageClass":
			if name := object.GetName(); s.Class(name) != nil {
				if !slices.ContainsFunc(classes.patches, func(p classPatch) bool { return p.class == name }) {
					c.reportChange(nameOf(object), unchanged)
				}
				continue
			}
		case "ServiceAccount", "Endpoints", "Lease":
			// Applying would add our label, and uninstall would then delete an object that the user or minikube
			// created.
			if existing, err := c.metadataOf(ctx, pathOf(object)); err != nil {
				return "", err
			} else if existing.UID != "" && !protocol.HasLabel(existing) {
				c.reportChange(nameOf(object), "kept as it is")
				continue
			} else if existing.UID != "" {
				// The label is all that the manifest sets, and a lock's holder changes the rest all the time.
				c.reportChange(nameOf(object), unchanged)
				continue
			}
		case "DaemonSet":
			if !options.SizedVolumes && manifest.SizedIn(s.installedArgs()) {
				if err := c.removeNodeMounts(ctx); err != nil {
					return "", err
				}
			}
			if err := c.removeFormerPort(ctx, s, object, options.Listen); err != nil {
				return "", err
			}
			if classes.noDefault {
				object.SetAnnotations(map[string]string{annDefaultClass: None})
			}
			if templateHash, err = c.setTemplateHash(ctx, object); err != nil {
				return "", err
			}
		}
		if err := c.apply(ctx, object); err != nil {
			return "", err
		}
	}
	return templateHash, c.removeLocksRole(ctx)
}

// setTemplateHash annotates the pod template with a hash of the DaemonSet's spec and the ServiceAccount's UID.
// Recreating the ServiceAccount invalidates the pods' tokens, so the pods must then be replaced.
func (c *Cluster) setTemplateHash(ctx context.Context, daemonSet *manifest.Object) (string, error) {
	account, err := c.metadataOf(ctx, c.agentsPath("serviceaccounts/"+protocol.Name))
	if err != nil {
		return "", err
	}
	spec, _ := json.Marshal(daemonSet.Object["spec"]) // cannot fail, since the spec was parsed from JSON
	hash := manifest.Hash(append(spec, account.UID...))[:16]
	return hash, unstructured.SetNestedField(daemonSet.Object, hash, "spec", "template", "metadata", "annotations", annTemplateHash)
}

func (c *Cluster) patchClasses(ctx context.Context, patches []classPatch) error {
	for _, p := range patches {
		if err := c.patch(ctx, types.MergePatchType, classesPath+"/"+p.class, p.patch); err != nil {
			return fmt.Errorf("cannot change storageclass/%s: %w", p.class, err)
		}
		c.reportChange("storageclass/"+p.class, p.description)
	}
	return nil
}

func (c *Cluster) warnOfAddonManager(s *state) {
	if s.daemonSet.Labels[manifest.ModeLabel] != "" {
		c.printf("The addon manager controls this addon. It will undo this change within a minute, unless you also change the manifest in its directory.")
	}
}
