//go:build linux

package roots

import (
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// CheckResponsive returns a Problem while an operation on the root hangs. It does not touch the disk.
func (r *Root) CheckResponsive() error { return r.Explain(r.checkWatchdogs()) }

func (r *Root) checkWatchdogs() error {
	if !r.IsMine() {
		return nil
	}
	err := r.watchdog.Check()
	if s := r.Store(); err == nil && s != nil {
		err = s.CheckResponsive()
	}
	if err != nil && r.hung.CompareAndSwap(false, true) {
		klog.ErrorS(err, "The root does not respond; all other roots are unaffected", "root", r.Path)
	}
	return err
}

// hasStuckCall is also true of a shared root that this agent has ceased to manage while a call on it hangs.
func (r *Root) hasStuckCall() bool {
	former := r.former.Load()
	return r.checkWatchdogs() != nil || r.watchdog.Check() != nil || former != nil && former.CheckResponsive() != nil
}

// watched makes a short call on the root's disk that is not an operation of its store.
func (r *Root) watched(call func() error) error {
	if err := r.checkWatchdogs(); err != nil {
		return err
	}
	return r.watchdog.Run(call)
}

// Await returns the result of work on the root. If the root hangs or ctx ends first, it returns
// timers.ErrUnresponsive, and work goes on in the background.
func (r *Root) Await(ctx context.Context, work func() error) error {
	if err, finished := timers.Await(work, func() bool { return ctx.Err() != nil || r.hasStuckCall() }); finished {
		return err
	}
	return timers.ErrUnresponsive
}

// Rescan brings the store's list of trash and orphans up to date. It returns a Problem only if the
// root hangs before it has ever been listed. Any other fault is reported by Check.
func (r *Root) Rescan(ctx context.Context) error {
	err := r.Await(ctx, func() error {
		s, err := r.open()
		if err != nil {
			return err
		}
		return s.Rescan()
	})
	if errors.Is(err, timers.ErrUnresponsive) && !r.isListed() && r.IsMine() {
		return r.Explain(err)
	}
	return nil
}

func (r *Root) isListed() bool {
	s := r.Store()
	return s != nil && s.IsScanned()
}

// CheckListed returns a Problem if a root hangs whose trash and orphans are not known yet. Call it
// before a search whose result depends on what is not found, such as one for the newest volume of a claim.
func (s *Set) CheckListed(ctx context.Context) error {
	for _, r := range s.All {
		if r.isListed() {
			continue
		}
		if err := r.Rescan(ctx); err != nil {
			return err
		}
	}
	return nil
}

// AnyHangs reports whether a call on any root hangs.
func (s *Set) AnyHangs() bool {
	return slices.ContainsFunc(s.All, (*Root).hasStuckCall)
}
