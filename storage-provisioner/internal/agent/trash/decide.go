//go:build linux

package trash

// Facts is everything that Decide knows about one leftover.
type Facts struct {
	Occasion Occasion
	// Its record cannot be used, its owner is unknown, or it is an orphan that a Lost claim may be using.
	Unrestorable bool

	// These are for the trash.
	Referenced       bool // a PV or a Lost claim refers to the data
	RecordIsBehind   bool // the record does not say yet whether that is so, or when the retention began
	Wanted           bool // a Pending claim is waiting to restore the data, or a command is reading it
	Expired          bool
	DefaultRetention bool // the user has set no retention for it

	// These are for an orphan.
	Overlapped    bool // a PV points at the directory, above it or below it
	BeingCopied   bool
	MayHaveRecord bool // it has no record, and the root has a record that is too damaged to tell its path
	Reused        bool // a class with reuse took the directory over, and the directory still exists
	MayBeNew      bool // it has no record, and another provisioner is running

	Confirmed bool // the leftover's PV, or its absence, was just read from the API server and not from the cache
	HasPV     bool // that read found a PV which needs the data
}

// Occasion is why a leftover is looked at.
type Occasion uint8

// The values of Occasion.
const (
	OnSweep    Occasion = iota
	OnFullDisk          // toPurgeEarly has chosen the leftover
	OnRequest           // a user has run discard
)

// Verdict is what becomes of a leftover.
type Verdict string

// The verdicts that lead to an action.
const (
	Purge        Verdict = "Purge"
	ReadPV       Verdict = "ReadPV"
	UpdateRecord Verdict = "UpdateRecord"
)

// The verdicts that keep the data, and that Catalog.explain describes or that no user sees.
const (
	KeepUntilExpiry  Verdict = "KeepUntilExpiry"
	KeepUnrestorable Verdict = "KeepUnrestorable"
	KeepReferenced   Verdict = "KeepReferenced"
	KeepWanted       Verdict = "KeepWanted"
)

// The verdicts that keep the data, and whose text tells the user why.
const (
	KeepOverlapped  Verdict = "A PV points at this volume's directory, or at a directory that contains it, such as the whole root. Delete that PV first."
	KeepBeingCopied Verdict = "The volume is being cloned or exported. Wait until that has finished, or delete the clone."
	KeepUnsure      Verdict = "The directory may belong to a volume whose metadata file is damaged. The agent's log names the file. Repair or delete that file, and restart the agent."
	KeepReused      Verdict = "The directory existed before a class with reuse used it, so the agent never deletes it. Delete the directory on the node yourself, and then discard the volume to delete its metadata file. `storage-provisioner volumes -o wide` shows its path."
	KeepNew         Verdict = "Another provisioner is running, and may have just created the directory. Stop that provisioner first."
	KeepForPV       Verdict = "The data belongs to the PV of that name."
)

// Decide says whether a leftover is purged, which is the only act that cannot be undone. It does no I/O.
func Decide(f Facts) Verdict {
	switch requested := f.Occasion == OnRequest; {
	case f.Unrestorable:
		return KeepUnrestorable
	case f.RecordIsBehind && !requested:
		return UpdateRecord
	case f.Referenced:
		return KeepReferenced
	case f.Wanted && !requested:
		return KeepWanted
	case f.Overlapped:
		return KeepOverlapped
	case f.BeingCopied:
		return KeepBeingCopied
	case f.MayHaveRecord:
		return KeepUnsure
	case f.Reused:
		return KeepReused
	case f.Occasion == OnSweep && !f.Expired, f.Occasion == OnFullDisk && !f.DefaultRetention:
		return KeepUntilExpiry
	case !f.Confirmed && f.Occasion != OnFullDisk: // the full disk may be what has stopped the API server
		return ReadPV // the cache may not show yet that the PV is back, as just after etcd was restored
	case f.HasPV:
		return KeepForPV
	case f.MayBeNew:
		return KeepNew
	}
	return Purge
}
