package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
)

const (
	// annTemplate tells this installation's pods from an earlier one's.
	annTemplate = "storage-provisioner/template-hash"
	// annDefaultClass on the DaemonSet keeps an upgrade from undoing --default-class=none.
	annDefaultClass = "storage-provisioner/default-class"
)

var errInterrupted = errors.New("interrupted; it is safe to run the command again")

// Options are what the user asked for.
type Options struct {
	Image        string
	Roots        []string // none to have them chosen
	DefaultClass string   // Auto, None, or one of our classes
	Listen       *string  // nil to keep it as it is
	Timeout      time.Duration

	TrashRetention string // "" to keep it as it is
}

// Install applies the addon and waits until it is serving. It writes nothing unless all is decided.
func (c *Cluster) Install(ctx context.Context, options Options) error {
	s, err := c.look(ctx)
	if err != nil {
		return err
	}
	if s.stockPod {
		return fmt.Errorf("minikube's own storage-provisioner Pod is there, so nothing was changed; run `%s`, which keeps all volumes, and install again", s.disableCommand())
	}
	roots, notes, err := s.chooseRoots(options.Roots)
	if err != nil {
		return err
	}
	classes, err := s.planClasses(options.DefaultClass)
	if err != nil {
		return err
	}
	c.say("Installing %s in the cluster at %s, with volumes in %s", options.Image, c.host, strings.Join(roots, " and "))
	template, err := c.applyAll(ctx, s, manifest.Options{
		Image: options.Image, Roots: roots, DefaultClass: classes.defaultClass,
		Listen:         ptr.Deref(options.Listen, manifest.ListenIn(s.installedArgs())),
		TrashRetention: cmp.Or(options.TrashRetention, manifest.RetentionIn(s.installedArgs())),
	}, classes.declined)
	if err != nil {
		return err
	}
	if err := c.edit(ctx, classes.edits); err != nil {
		return err
	}
	for _, note := range append(notes, classes.notes...) {
		c.say("%s", note)
	}
	c.warnOfAddonManager(s)
	if c.dryRun {
		c.say("This was a dry run, and nothing was changed.")
	} else if options.Timeout > 0 {
		if err := c.awaitServing(ctx, template, options.Timeout); err != nil {
			return err
		}
	}
	return c.nameStrandedClaims(ctx, s, classes.defaultClass)
}

// applyAll returns the hash that the new pods will carry.
func (c *Cluster) applyAll(ctx context.Context, s snapshot, options manifest.Options, noDefault bool) (template string, err error) {
	for _, object := range manifest.Objects(options) {
		switch object.GetKind() {
		case "StorageClass":
			if s.class(object.GetName()) != nil {
				continue
			}
		case "ServiceAccount", "Endpoints":
			// With our label on it, uninstall would delete what the user or minikube made.
			if existing, err := c.metadataOf(ctx, pathOf(object)); err != nil {
				return "", err
			} else if existing.UID != "" && !madeByUs(existing) {
				c.did(nameOf(object), "kept as it is")
				continue
			}
		case "DaemonSet":
			if noDefault {
				object.SetAnnotations(map[string]string{annDefaultClass: None})
			}
			if template, err = c.stamp(ctx, object); err != nil {
				return "", err
			}
		}
		if err := c.apply(ctx, object); err != nil {
			return "", err
		}
	}
	return template, nil
}

// stamp counts the ServiceAccount in: if that was made again, the pods' tokens are dead and they must be replaced.
func (c *Cluster) stamp(ctx context.Context, daemonSet *manifest.Object) (string, error) {
	account, err := c.metadataOf(ctx, systemPath+"/serviceaccounts/"+manifest.Name)
	if err != nil {
		return "", err
	}
	spec, _ := json.Marshal(daemonSet.Object["spec"]) // it was parsed from JSON
	hash := manifest.Hash(append(spec, account.UID...))[:16]
	return hash, unstructured.SetNestedField(daemonSet.Object, hash, "spec", "template", "metadata", "annotations", annTemplate)
}

func (c *Cluster) edit(ctx context.Context, edits []edit) error {
	for _, e := range edits {
		if err := c.patch(ctx, types.MergePatchType, classesPath+"/"+e.class, e.patch); err != nil {
			return fmt.Errorf("cannot change storageclass/%s: %w", e.class, err)
		}
		c.did("storageclass/"+e.class, e.what)
	}
	return nil
}

func (c *Cluster) warnOfAddonManager(s snapshot) {
	if s.daemonSet.Labels[manifest.ModeLabel] != "" {
		c.say("The addon manager has charge of this addon, and will undo this within a minute unless you change the file in its folder too.")
	}
}
