//go:build linux

package faults

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const (
	namesPerUser = 3
	// stuckAfter covers the controller manager's own back-off once the API server is back.
	stuckAfter = 3 * time.Minute
)

// holding is a volume that is small enough for all users to fill one in the room that a claim is given,
// and the seed from which its files follow.
type holding struct {
	name, pv, node, dir string
	seed                [32]byte
	object              *PV
	afterCopy           bool // its claim was made after the root was copied, and so is newer than anything in the copy
}

func (h holding) files() map[string][]byte {
	source, files := rand.NewChaCha8(h.seed), map[string][]byte{}
	for i := range 8 {
		data := make([]byte, source.Uint64()%(8<<10))
		_, _ = source.Read(data)
		files[fmt.Sprint("dir", i%3, "/", i)] = data
	}
	return files
}

func (h holding) verify(dir string) error {
	want := h.files()
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		got, err := os.ReadFile(filepath.Join(dir, path))
		if data, known := want[path]; err == nil && (!known || sha256.Sum256(got) != sha256.Sum256(data)) {
			err = fmt.Errorf("%s has the wrong checksum", path)
		}
		delete(want, path)
		return err
	})
	if err == nil && len(want) > 0 {
		err = fmt.Errorf("%d files are missing", len(want))
	}
	if err != nil {
		return fmt.Errorf("%s (%s) in %q: %w", h.name, h.pv, dir, err)
	}
	return nil
}

// user takes a few claims through random lives, and knows what each should hold.
type user struct {
	namespace, prefix string
	rootOn            map[string]string
	random            *rand.Rand
	copied            *atomic.Bool
	shared            bool // its claims are in the shared root

	live                 map[string]holding
	trash, droppedClones []holding
	done                 map[string]int
}

func (u *user) act() error {
	name := fmt.Sprint(u.prefix, "-", u.random.IntN(namesPerUser))
	if h, exists := u.live[name]; exists {
		return u.delete(h)
	}
	var source holding
	for _, i := range u.random.Perm(namesPerUser) {
		if h, exists := u.live[fmt.Sprint(u.prefix, "-", i)]; exists {
			source = h
		}
	}
	hasSource := source.name != ""
	backedUp := slices.IndexFunc(u.trash, func(h holding) bool { return h.name == name && h.node != smallNode })
	switch choice := u.random.IntN(10); {
	case (choice >= 8 || backups.Load() < 4) && backedUp >= 0: // a short run must have both kinds
		return u.bringBack(backedUp)
	case choice == 0:
		return u.drop(name, source)
	case choice < 3 && hasSource:
		return u.throughSnapshot(name, source)
	case choice < 5 && hasSource:
		u.done["cloned"]++
		return u.obtain(name, &source, nil, CloneOf(source.name))
	case choice < 7 && len(u.trash) > 0:
		return u.restore(name)
	}
	u.done["made"]++
	return u.obtain(name, nil, nil)
}

// until takes any error of the API server for one that will pass.
func until(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(stuckAfter); ; time.Sleep(30 * time.Millisecond) {
		finished, err := done()
		if finished && err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("stuck waiting until %s", what), err)
		}
	}
}

func (u *user) create(name string, changes ...func(*PVC)) (claim *PVC, err error) {
	claims := Admin.CoreV1().PersistentVolumeClaims(u.namespace)
	// The test stands in for the scheduler, which knows nothing of where data is.
	place := []func(*PVC){InClass("local"), Annotated(SelectedNode, u.anyNode())}
	if u.shared {
		place = []func(*PVC){ForManyNodes}
		u.done["put in the shared root"]++
	} else if u.random.IntN(4) == 0 {
		place = []func(*PVC){InClass("standard")}
	}
	err = until(name+" is made", func() (bool, error) {
		if claim, err = claims.Create(Ctx, NewClaim(name, append(place, changes...)...),
			Create); apierrors.IsAlreadyExists(err) {
			claim, err = claims.Get(Ctx, name, Get)
		}
		return true, err
	})
	return claim, err
}

func (u *user) anyNode() string { return faultNodes[u.random.IntN(len(faultNodes))] }

// obtain waits for a claim, checks that it has what from has or else nothing, and gives it new data.
func (u *user) obtain(name string, from *holding, hopeless func(*PVC) bool, changes ...func(*PVC)) error {
	afterCopy := u.copied.Load()
	claim, err := u.create(name, changes...)
	if err != nil {
		return err
	}
	claims := Admin.CoreV1().PersistentVolumeClaims(u.namespace)
	var volume *PV
	if err := until(name+" is Bound", func() (bool, error) {
		latest, err := claims.Get(Ctx, name, Get)
		switch {
		case err != nil:
		case latest.Status.Phase == v1.ClaimBound:
			volume, err = Admin.CoreV1().PersistentVolumes().Get(Ctx, latest.Spec.VolumeName, Get)
			return true, err
		case hopeless != nil && hopeless(claim):
			volume = nil
			return true, nil
		case *latest.Spec.StorageClassName == "local" && latest.Annotations[SelectedNode] == "":
			patch := fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`,
				latest.ResourceVersion, SelectedNode, u.anyNode())
			_, err = claims.Patch(Ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		}
		return false, err
	}); err != nil {
		return err
	}
	if volume == nil {
		u.done["restores refused"]++
		return u.remove(name)
	}
	h := holding{
		name: name, pv: volume.Name, node: NodeOf(volume), dir: DirOf(volume), object: volume, afterCopy: afterCopy,
	}
	if !strings.HasPrefix(h.dir, filepath.Join(u.rootOn[h.node], u.namespace)+"/") ||
		from != nil && from.node != h.node {
		return fmt.Errorf("%s is at %s on %s, and its source is %+v", name, h.dir, h.node, from)
	}
	if from != nil && from.pv == h.pv {
		if err := u.awaitRecordOf(h, claim); err != nil {
			return err
		}
	}
	if from != nil {
		err = from.verify(h.dir)
	} else if entries, readErr := os.ReadDir(h.dir); readErr != nil || len(entries) > 0 {
		err = fmt.Errorf("the new claim %s holds %v: %w", name, entries, readErr)
	}
	if err != nil {
		return err
	}
	return u.fill(h)
}

func (u *user) fill(h holding) error {
	h.seed = sha256.Sum256([]byte(h.pv))
	u.live[h.name] = h
	return u.write(h)
}

func (u *user) write(h holding) error {
	return until(h.name+" has room for its data", func() (bool, error) {
		for path, data := range h.files() {
			if err := errors.Join(os.MkdirAll(filepath.Dir(h.dir+"/"+path), 0o755),
				os.WriteFile(h.dir+"/"+path, data, 0o644)); err != nil {
				return false, err
			}
		}
		return true, nil
	})
}

func (u *user) remove(name string) error {
	return until(name+" is gone", func() (bool, error) {
		err := Admin.CoreV1().PersistentVolumeClaims(u.namespace).Delete(Ctx, name, AtOnce)
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return false, err
	})
}

// delete does not wait for the PV, so the next claim of that name may come before it has gone.
func (u *user) delete(h holding) error {
	u.done["deleted"]++
	if err := errors.Join(h.verify(h.dir), u.remove(h.name)); err != nil {
		return err
	}
	delete(u.live, h.name)
	u.trash = append(u.trash, h)
	return nil
}

// drop deletes a claim in the middle of its making. It has a name of its own, since it may leave trash.
func (u *user) drop(name string, source holding) error {
	u.done["dropped"]++
	var changes []func(*PVC)
	if source.name != "" {
		changes = append(changes, CloneOf(source.name))
	}
	claim, err := u.create(name+"-dropped", changes...)
	if err != nil {
		return err
	}
	if source.name != "" {
		u.droppedClones = append(u.droppedClones, holding{pv: NameFor(claim)})
	}
	time.Sleep(time.Duration(u.random.IntN(60)) * time.Millisecond)
	return u.remove(claim.Name)
}

// restore takes one of the last few, by the name of its PV or, if it is the newest of that, of its claim.
func (u *user) restore(name string) error {
	u.done["restored"]++
	at := len(u.trash) - 1 - u.random.IntN(min(3, len(u.trash)))
	h, by := u.trash[at], u.trash[at].pv
	if h.node != smallNode && (h.afterCopy || !u.copied.Load()) &&
		!slices.ContainsFunc(u.trash[at+1:], func(later holding) bool { return later.name == h.name }) &&
		u.random.IntN(4) == 0 {
		by = h.name
	}
	u.trash = slices.Delete(u.trash, at, at+1)
	// Data moves only in the order in which this looks, so it cannot be missed.
	purged := func(claim *PVC) bool {
		has := func(folder, name string) bool {
			_, err := os.Stat(filepath.Join(u.rootOn[h.node], MetaDir, folder, name+".json"))
			return err == nil
		}
		return h.node == smallNode && !has("pending", h.pv) && !has("volumes", h.pv) && u.inTrash(h) == "" &&
			!has("pending", NameFor(claim)) && !has("volumes", NameFor(claim))
	}
	return u.obtain(name, &h, purged, Restoring(by))
}

// inTrash returns a volume's directory there, or "".
func (u *user) inTrash(h holding) string {
	found, _ := filepath.Glob(filepath.Join(u.rootOn[h.node], MetaDir, "trash", "*_"+h.pv+".json"))
	return strings.TrimSuffix(strings.Join(found, ""), ".json")
}
