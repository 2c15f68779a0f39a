//go:build linux

package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
)

const (
	formatVersion = 1
	kindDirectory = "directory"
	recordSuffix  = ".json"
	tempSuffix    = ".tmp"
)

var (
	// ErrNoRecord means that no record names a PV.
	ErrNoRecord = errors.New("the volume has no record")
	// ErrNewerFormat marks a file that a later release wrote.
	ErrNewerFormat = errors.New("was written by a newer storage-provisioner and is left untouched; run that version again")
	// ErrDamaged marks a file of ours that cannot be understood.
	ErrDamaged = errors.New("is damaged and is left untouched, with its data; restore the file from a backup")
)

// Record ties a directory to the one PV that may remove it.
type Record struct {
	Version int       `json:"version"`
	Kind    string    `json:"kind"`
	Volume  string    `json:"volume"`  // the PV's name
	Path    string    `json:"path"`    // relative to the root
	Created time.Time `json:"created"` // when its present claim got it
	Claim   Claim     `json:"claim"`
	Origin  Origin    `json:"origin,omitzero"`

	// Adopted marks a directory that was there before its volume, and is never removed.
	Adopted bool `json:"adopted,omitempty"`
	// Displaced tells a path that is rightly outside the claim's namespace from a damaged one.
	// An administrator can bind a PV to any claim.
	Displaced bool `json:"displaced,omitempty"`
}

// Origin is where the data of a volume that did not start empty came from.
type Origin struct {
	Kind   string `json:"kind"`
	Volume string `json:"volume,omitempty"` // the PV that had the data
	Item   string `json:"item,omitempty"`   // the item of the trash that becomes the directory
	// Offered is set before the PV is made. Without it, no pod can have written to the data.
	Offered bool `json:"offered,omitempty"`
}

// The kinds of Origin.
const (
	Cloned   = "clone"
	Restored = "restore"
	Reused   = "reuse"
)

func newRecord(volume, path string, claim Claim, origin Origin) Record {
	return Record{Version: formatVersion, Kind: kindDirectory, Volume: volume, Path: path, Created: time.Now().UTC(), Claim: claim, Origin: origin}
}

// Claim is what it takes to make a volume's claim again without the cluster.
type Claim struct {
	Namespace   string            `json:"namespace"`
	Name        string            `json:"name"`
	UID         string            `json:"uid"`
	Class       string            `json:"class"`
	Size        string            `json:"size"`
	AccessModes []string          `json:"accessModes"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// A manifest can be applied to a claim again only if these two are as they were.
	CloneOf           string `json:"cloneOf,omitempty"`
	ClassInAnnotation bool   `json:"classInAnnotation,omitempty"`

	TrashRetention string `json:"trashRetention,omitempty"` // its class's, if that has one
}

// decode reads the version first, since a later format may give a field another type.
func decode(data []byte, into any) error {
	var header struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal(data, &header); {
	case err != nil, header.Version < 1:
		return ErrDamaged
	case header.Version > formatVersion:
		return ErrNewerFormat
	case json.Unmarshal(data, into) != nil:
		return ErrDamaged
	}
	return nil
}

// parseRecord also returns the path of a record that it rejects, if one can be made out, so that
// the directory stays protected.
func parseRecord(data []byte, volume string) (Record, error) {
	var record Record
	err := decode(data, &record)
	switch {
	case err != nil:
	case record.Volume != volume, record.Kind == "", !record.staysInBounds():
		err = ErrDamaged
	case record.Kind != kindDirectory:
		err = ErrNewerFormat
	default:
		return record, nil
	}
	var salvaged struct {
		Path string `json:"path"`
	}
	if json.Unmarshal(data, &salvaged) != nil || !validPath(salvaged.Path) {
		return Record{}, err
	}
	return Record{Path: salvaged.Path}, err
}

func (r Record) staysInBounds() bool {
	if _, _, ok := parseItem(r.Origin.Item); !ok && r.Origin.Item != "" {
		return false
	}
	return inNamespace(r.Path, r.Claim.Namespace) || r.Displaced && validPath(r.Path)
}

func writeRecord(folder dir, file string, record Record) error {
	record.Displaced = !inNamespace(record.Path, record.Claim.Namespace)
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return folder.writeFile(file, append(data, '\n'))
}

func readRecord(folder dir, file, volume string) (Record, error) {
	data, err := folder.readFile(file)
	if err != nil {
		return Record{}, err
	}
	record, err := parseRecord(data, volume)
	if err != nil {
		err = fmt.Errorf("the record %s %w", folder.path(file), err)
	}
	return record, err
}

// validPath accepts clean relative paths that stay clear of the root's dot-names.
func validPath(path string) bool {
	return fs.ValidPath(path) && !strings.HasPrefix(path, ".") && !strings.ContainsRune(path, 0)
}

func checkName(volume string) error {
	if !validPath(volume) || strings.Contains(volume, "/") {
		return fmt.Errorf("%q cannot name a volume", volume)
	}
	return nil
}

func invalidPath(path string) error { return fmt.Errorf("%q cannot be a volume's path", path) }

func inNamespace(path, namespace string) bool {
	first, _, nested := strings.Cut(path, "/")
	return validPath(path) && nested && first == namespace
}
