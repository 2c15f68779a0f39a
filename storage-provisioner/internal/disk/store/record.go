//go:build linux

package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

const (
	formatVersion = 1
	recordSuffix  = ".json"
)

// Record ties a directory to the one PV that may remove it.
type Record struct {
	Version int       `json:"version"`
	Kind    string    `json:"kind"`
	Volume  string    `json:"volume"`  // the PV's name
	Path    string    `json:"path"`    // relative to the root
	Created time.Time `json:"created"` // when the current claim got the volume
	Claim   Claim     `json:"claim"`
	Origin  Origin    `json:"origin,omitzero"`
	// Image is zero for a directory volume. Its Size changes only once a growth is complete.
	Image image.Image `json:"image,omitzero"`

	// NeverDelete marks a directory that existed before its volume and was taken over by Reuse.
	NeverDelete bool `json:"adopted,omitempty"`
	// Displaced says that Path is outside the claim's namespace because another provisioner chose it, or
	// an administrator bound the PV to another claim, and not because the record is damaged.
	Displaced bool `json:"displaced,omitempty"`
	// CreatesPath marks an adopted volume for which the kubelet would create an empty directory if its path were free.
	CreatesPath bool `json:"createsPath,omitempty"`
	// Retention is the Store's Retention when the record was written. Trash brings it up to date, and it never changes
	// in the trash. It is empty in a record that a release without this field wrote.
	Retention string `json:"retention,omitempty"`
	// Referenced marks a trash item that the cluster refers to. Its retention starts again at ReferencedUntil.
	Referenced      bool      `json:"held,omitempty"`
	ReferencedUntil time.Time `json:"holdEnded,omitzero"`

	// EarlierPVs has the last few PVs that the data was restored from before Origin.Volume, newest first.
	EarlierPVs []string `json:"earlierPVs,omitempty"`

	Superseded Superseded `json:"superseded,omitzero"`
	Arrival    *Arrival   `json:"arrival,omitempty"`
}

// Origin is where the data of a volume that did not start empty came from.
type Origin struct {
	Kind   string    `json:"kind"`
	Volume string    `json:"volume,omitempty"` // the PV that had the data
	Item   string    `json:"item,omitempty"`   // the trash item that is renamed to the volume's path
	At     time.Time `json:"at,omitzero"`      // when a clone's source held the data
	// PVRequested is set before the PV is created. While it is false, no pod can have used the data.
	PVRequested bool `json:"offered,omitempty"`
}

// The kinds of Origin.
const (
	Cloned   = "clone"
	Restored = "restore"
	Reused   = "reuse"
	Moved    = "move"
)

func newRecord(volume string, claim Claim, img image.Image, origin Origin) Record {
	return Record{Volume: volume, Created: time.Now().UTC(), Claim: claim, Origin: origin, Image: img}
}

// Claimed returns when the volume's claim was created, or else a time soon after. It is zero if there was no claim.
func (r Record) Claimed() time.Time {
	if r.Claim.UID == "" || !r.Claim.Created.IsZero() {
		return r.Claim.Created
	}
	return r.Created
}

// RestoredFrom returns the PVs that the volume's data was restored from, newest first.
func (r Record) RestoredFrom() []string {
	const most = 16
	if r.Origin.Kind != Restored {
		return nil
	}
	return append([]string{r.Origin.Volume}, r.EarlierPVs[:min(len(r.EarlierPVs), most-1)]...)
}

// CopiedAt returns the time of a complete clone's data. A release without Origin.At copied in one pass.
func (r Record) CopiedAt() time.Time {
	began, _, _ := parseItem(r.Origin.Item)
	return cmp.Or(r.Origin.At, began)
}

func (r Record) isFilling() bool { return r.Origin.Kind == Cloned && r.Origin.Item == "" }

// Claim holds what is needed to recreate a volume's PersistentVolumeClaim without the cluster.
type Claim struct {
	Namespace   string            `json:"namespace"`
	Name        string            `json:"name"`
	UID         string            `json:"uid"`
	Created     time.Time         `json:"created,omitzero"` // by the API server's clock
	Class       string            `json:"class"`
	Size        string            `json:"size"`
	AccessModes []string          `json:"accessModes"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// These are immutable, so the original manifest applies to a recreated claim only if they match.
	CloneOf           string      `json:"cloneOf,omitempty"`
	ClassInAnnotation bool        `json:"classInAnnotation,omitempty"`
	DataSourceRef     *DataSource `json:"dataSourceRef,omitempty"` // only one that CloneOf does not describe in full

	// The class's, as a Go duration; it outranks Record.Retention.
	TrashRetention string `json:"trashRetention,omitempty"`
	// The node that served the claim, which tells the volume from a copy of its root.
	Node string `json:"node,omitempty"`
	// Retain says that the volume's PV has or had the policy Retain, which a restored PV then gets too.
	Retain bool `json:"retain,omitempty"`
	// Unbound marks an orphan that is being restored for a claim which has not been seen Bound yet.
	Unbound bool `json:"unbound,omitempty"`
}

// DataSource has the fields of a claim's dataSourceRef.
type DataSource struct {
	APIGroup  *string `json:"apiGroup,omitempty"`
	Kind      string  `json:"kind"`
	Name      string  `json:"name"`
	Namespace *string `json:"namespace,omitempty"`
}

// decode takes the field of into that gets the version. That decides first, since a later format may give another
// field another type.
func decode(data []byte, into any, version *int) error {
	if err := json.Unmarshal(data, into); *version > formatVersion {
		return ErrNewerFormat
	} else if err != nil || *version < 1 {
		return ErrDamaged
	}
	return nil
}

// parseRecord also returns the path of a record that it rejects, if the path is readable, so that
// the directory stays protected.
func parseRecord(data []byte, volume string) (Record, error) {
	var record Record
	err := decode(data, &record, &record.Version)
	switch {
	case err != nil:
	case record.Volume != volume, record.Kind == "", !record.hasValidPaths(), record.Image.Size < 0:
		err = ErrDamaged
	case record.Kind != record.Image.Kind():
		err = ErrNewerFormat
	default:
		return record, nil
	}
	var salvaged struct{ Path string }
	if json.Unmarshal(data, &salvaged) != nil || !validPath(salvaged.Path) {
		return Record{}, err
	}
	return Record{Path: salvaged.Path}, err
}

func (r Record) hasValidPaths() bool {
	_, _, validItem := parseItem(r.Origin.Item)
	return (validItem || r.Origin.Item == "") &&
		(inNamespace(r.Path, r.Claim.Namespace) || r.Displaced && validPath(r.Path))
}

// writeRecord takes the name of a volume or of a trash item. It gives up the reserve if the disk is full.
func (o operation) writeRecord(folder safefs.Dir, name string, record Record) error {
	record.Version, record.Kind = formatVersion, record.Image.Kind()
	record.Displaced = !inNamespace(record.Path, record.Claim.Namespace)
	record.Retention = cmp.Or(record.Retention, o.Retention)
	return o.despiteFullDisk(func() error { return writeJSON(folder, name+recordSuffix, record) })
}

// despiteFullDisk gives up the root's reserve for a small write without which no space could be freed.
func (o operation) despiteFullDisk(write func() error) error {
	err := write()
	for _, file := range reserveFiles {
		if isFull(err) && o.meta.Unlink(file) == nil {
			err = write()
		}
	}
	return err
}

func writeJSON(folder safefs.Dir, file string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return folder.WriteFile(file, append(data, '\n'))
}

func readRecord(folder safefs.Dir, name, volume string) (Record, error) {
	data, err := folder.ReadFile(name + recordSuffix)
	if err != nil {
		return Record{}, err
	}
	record, err := parseRecord(data, volume)
	if err != nil {
		err = fmt.Errorf("the metadata file %s %w", folder.Path(name+recordSuffix), err)
	}
	return record, err
}

// validPath accepts clean relative paths that do not begin with a dot, as the store's own folder does.
func validPath(path string) bool {
	return fs.ValidPath(path) && !strings.HasPrefix(path, ".") && !strings.ContainsRune(path, 0)
}

func validName(name string) bool { return validPath(name) && !strings.Contains(name, "/") }

func invalidPath(path string) error { return fmt.Errorf("%q is not a valid volume path", path) }

func inNamespace(path, namespace string) bool {
	first, _, nested := strings.Cut(path, "/")
	return validPath(path) && nested && first == namespace
}
