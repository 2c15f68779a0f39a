//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
)

const rootCheckPeriod = 2 * time.Second

// disk keeps the store open on whatever is at the root's path, which can change under a running agent.
type disk struct {
	root, node string
	purges     chan struct{}
	fault      atomic.Pointer[string]

	cramped  atomic.Bool                 // a new volume would cost some trash
	freeable atomic.Pointer[store.Usage] // by purging all the trash
	wanted   atomic.Pointer[store.Usage] // by a claim that waits for the trash to make room

	opening sync.Mutex
	store   atomic.Pointer[store.Store]
}

func (d *disk) String() string {
	if d.node == "" {
		return fmt.Sprintf("the root %q", d.root)
	}
	return fmt.Sprintf("the root %q on node %s", d.root, d.node)
}

func (d *disk) open() (*store.Store, error) {
	d.opening.Lock()
	defer d.opening.Unlock()
	if s := d.last(); s != nil {
		if err := s.Check(); !errors.Is(err, store.ErrRootChanged) {
			return s, err
		}
		klog.InfoS("The root was emptied, unmounted or replaced; opening it again", "root", d.root)
		d.close()
	}
	s, err := store.Open(d.root)
	if err != nil {
		return nil, err
	}
	for _, problem := range s.Problems() {
		klog.ErrorS(problem, "Serving all other volumes")
	}
	d.store.Store(s)
	d.purgeSoon()
	return s, nil
}

// last returns the store without touching the disk, or nil if d is nil or could not be opened.
func (d *disk) last() *store.Store {
	if d == nil {
		return nil
	}
	return d.store.Load()
}

// check returns why no volume can be made in the root now, or "".
func (d *disk) check() (fault string) {
	s, err := d.open()
	if err == nil {
		err = s.CheckRoom()
	}
	cramped := d.trashWouldDo(err) != nil
	if d.cramped.Store(cramped); err != nil && !cramped {
		fault = d.explain(err).Error()
	}
	d.fault.Store(&fault)
	return fault
}

// lastFault is check without touching the disk, once there has been a first.
func (d *disk) lastFault() string {
	if fault := d.fault.Load(); fault != nil {
		return *fault
	}
	return d.check()
}

func (d *disk) close() {
	if s := d.store.Swap(nil); s != nil {
		s.Close()
	}
}

// await waits while another agent has the root. Any other fault is no reason to stay away from
// the cluster, where the claims that it blocks can be told of it.
func (d *disk) await(ctx context.Context) {
	_, _ = kube.Retry(ctx, "lock the root", kube.PatientRetry, func(err error) bool { return errors.Is(err, store.ErrBusy) }, d.open)
}

func (d *disk) purgeSoon() { kube.Wake(d.purges) }

// maintain watches the root until ctx ends. It calls changed each time the
// root has been opened anew, or has got over a fault.
func (d *disk) maintain(ctx context.Context, changed func()) {
	var logged string
	known := d.last()
	for {
		wasCramped := d.cramped.Load()
		earlier, fault := d.lastFault(), d.check()
		if fault != "" && fault != logged {
			klog.ErrorS(errors.New(fault), "No new volume can be made")
		}
		if s := d.last(); s != nil && s != known || fault == "" && earlier+logged != "" || wasCramped && !d.cramped.Load() {
			known = s
			changed()
		}
		logged = fault
		if !kube.Sleep(ctx, rootCheckPeriod) {
			return
		}
	}
}

// faultLog logs a fault when it begins or changes, and not each time that it is met.
type faultLog struct{ last string }

func (f *faultLog) report(err error, message string) {
	if err == nil {
		f.last = ""
	} else if err.Error() != f.last {
		f.last = err.Error()
		klog.ErrorSDepth(1, err, message)
	}
}

// explain adds the cure to an error from the store.
func (d *disk) explain(err error) error {
	switch {
	case err == nil, isUnreadable(err):
		return err
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("%s is full (%w). Free some space there; the provisioner keeps trying", d, err)
	case errors.Is(err, store.ErrOwner):
		return fmt.Errorf("%s does not take the class's uid and gid (%w). Run the provisioner as root with CAP_CHOWN, or make the class again without them", d, err)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s, or a part of it, has been removed (%w). If this lasts, restart the provisioner's pod, which still sees the old folder", d, err)
	case errors.Is(err, unix.EROFS), errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s is not writable (%w). Make it writable, or choose another with --root; the provisioner keeps trying", d, err)
	}
	return fmt.Errorf("%s has a fault (%w). Put that right, or choose another root with --root; the provisioner keeps trying", d, err)
}
