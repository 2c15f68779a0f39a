package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// indexFile makes a folder a backup. No namespace has its name, or that of a dated folder.
	indexFile     = "backup.json"
	datedFolder   = "2006-01-02T150405.000Z"
	backupVersion = 1
)

// backup is the index of what `export -A` has written. The archives are in a folder for each namespace.
type backup struct {
	Version    int                       `json:"version"`
	Time       time.Time                 `json:"time"`    // when the export began
	Cluster    types.UID                 `json:"cluster"` // that of the namespace kube-system
	Complete   bool                      `json:"complete"`
	Suffix     string                    `json:"suffix"` // of the archives; gzipSuffix if it is missing
	Claims     []string                  `json:"claims"` // as namespace/name
	Namespaces []*v1.Namespace           `json:"namespaces"`
	Classes    []*storagev1.StorageClass `json:"classes"`
	folder     string
}

// exportCluster backs up the claims that are not excluded. Unless Keep is 0, it writes a new dated folder, and then
// removes the older ones that are not among that many newest complete backups of this cluster.
func (c *Cluster) exportCluster(ctx context.Context, s state, o ExportOptions, keys []string) error {
	namespaces, err := c.Core.Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the namespaces: %w", err)
	}

	b := &backup{Version: backupVersion, Time: time.Now().UTC(), Suffix: zstdSuffix, folder: o.File}
	for _, key := range keys {
		claim := cmp.Or(s.ClaimsByKey[key], &v1.PersistentVolumeClaim{})
		switch label := claim.Labels[volume.LabelBackup]; {
		case label == "skip", slices.Contains(o.Exclude, key):
			c.Say("Skipped: claim %s is excluded from backups.", key)
			continue
		case label != "" && label != mayRestart:
			c.Say("Warning: the label %s of claim %s has no effect; set it to skip or %s.",
				volume.LabelBackup, key, mayRestart)
		}
		b.add(s, namespaces.Items, claim)
		b.Claims = append(b.Claims, key)
	}
	// An empty backup would be the newest, and would push out those of the volumes that the user has just lost.
	if b.Claims == nil {
		c.Say("The cluster has no volume to export, so nothing was written.")
		return nil
	} else if o.Keep > 0 {
		b.folder = filepath.Join(o.File, b.Time.Format(datedFolder))
	}
	if earlier, err := readBackup(b.folder); !o.Overwrite && !errors.Is(err, fs.ErrNotExist) &&
		earlier.Cluster != b.Cluster {
		return fmt.Errorf(
			"%s has a %s that is not of this cluster; export to another place, or add --keep or --overwrite",
			text.Quote(b.folder), indexFile)
	} else if err := cmp.Or(os.MkdirAll(b.folder, 0o700), b.write()); err != nil {
		return err
	}
	if err := c.exportEach(ctx, s, o, b.Claims, b.fileOf); err != nil {
		return withOutcome(err,
			"The backup in %s is not complete. If a claim needs no backup, label it %s=skip. If it is never quiet, label it %[2]s=%s.",
			text.Quote(b.folder), volume.LabelBackup, mayRestart)
	}
	b.Complete = true
	if err := b.write(); err != nil {
		return err
	}
	c.Say("The backup in %s is complete.", text.Quote(b.folder))
	return c.removeOlder(o.File, b, o.Keep)
}

const mayRestart = "restart-pods"

// labelsAllowRestart reports whether each pod that uses one of the sources has a claim whose label allows a restart.
func (s state) labelsAllowRestart(sources []source) bool {
	allowed, needed := sets.New[*v1.Pod](), sets.New[*v1.Pod]()
	for _, from := range sources {
		if from.claim == nil {
			return false
		} else if needed.Insert(s.users(from.claim.key, "")...); from.claim.Labels[volume.LabelBackup] == mayRestart {
			allowed.Insert(s.users(from.claim.key, "")...)
		}
	}
	return allowed.IsSuperset(needed)
}

// add notes the cluster, and the namespace and the class that a claim needs.
func (b *backup) add(s state, namespaces []v1.Namespace, claim *v1.PersistentVolumeClaim) {
	for _, namespace := range namespaces {
		if namespace.Name == metav1.NamespaceSystem {
			b.Cluster = namespace.UID
		}
		if namespace.Name == claim.Namespace && !slices.Contains(cluster.Names(b.Namespaces), namespace.Name) {
			b.Namespaces = append(b.Namespaces, &v1.Namespace{ObjectMeta: volume.ForAnotherCluster(&namespace)})
		}
	}
	name, _ := volume.ClassOf(claim)
	if class := s.Class(name).DeepCopy(); s.serves(class) && !slices.Contains(cluster.Names(b.Classes), name) {
		class.ObjectMeta = volume.ForAnotherCluster(class)
		b.Classes = append(b.Classes, class)
	}
}

func (b *backup) fileOf(t Target) string {
	return filepath.Join(b.folder, t.Namespace, fileNameFor(t.Name, b.Suffix))
}

func (b *backup) write() error {
	written, err := writeDraft(filepath.Join(b.folder, indexFile), nil, func(out io.Writer) error {
		return json.NewEncoder(out).Encode(b)
	})
	defer written.remove()
	if err != nil {
		return err
	}
	return written.publish()
}

func readBackup(folder string) (*backup, error) {
	b := &backup{folder: folder, Suffix: gzipSuffix}
	data, err := os.ReadFile(filepath.Join(folder, indexFile))
	if err != nil {
		return b, err
	} else if err := json.Unmarshal(data, b); err != nil || b.Version != backupVersion ||
		!slices.Contains(archiveSuffixes, b.Suffix) {
		return &backup{}, fmt.Errorf(
			"%s is damaged, or a newer storage-provisioner wrote it; upgrade, name another backup, or import each namespace's folder with --all",
			text.Quote(filepath.Join(folder, indexFile)))
	}
	return b, nil
}

// datedFolders returns the paths of a directory's folders that have the name of a backup, newest first.
func datedFolders(directory string) (folders []string, err error) {
	entries, err := os.ReadDir(directory)
	for _, entry := range slices.Backward(entries) {
		if _, err := time.Parse(datedFolder, entry.Name()); err == nil && entry.IsDir() {
			folders = append(folders, filepath.Join(directory, entry.Name()))
		}
	}
	return folders, err
}

// removeOlder leaves alone whatever is newer than the backup that has just been written, such as a running one.
func (c *Cluster) removeOlder(directory string, newest *backup, keep int) error {
	folders, err := datedFolders(directory)
	var complete int
	for _, folder := range folders {
		b, unreadable := readBackup(folder)
		if keep == 0 || unreadable != nil || b.Cluster != newest.Cluster || b.Time.After(newest.Time) {
			continue
		} else if b.Complete && complete < keep {
			complete++
		} else if failure := os.RemoveAll(folder); failure != nil {
			err = fmt.Errorf("an older backup cannot be removed: %w", failure)
		} else {
			c.Say("Removed the older backup %s.", text.Quote(folder))
		}
	}
	return err
}
