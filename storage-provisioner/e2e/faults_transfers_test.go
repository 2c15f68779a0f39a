//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
)

// These are the moves, imports and rollbacks of the fault run. Besides the agents, their commands are killed too.

// settled waits until a claim is Bound to a PV that is not being moved.
func (u *sizedUser) settled(name string) (volume *pv, err error) {
	err = until(name+" is Bound", func() (bool, error) {
		claim, err := admin.CoreV1().PersistentVolumeClaims(u.c.ns).Get(ctx, name, get)
		if err != nil || claim.Status.Phase != v1.ClaimBound {
			return false, err
		}
		volume, err = admin.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, get)
		return err == nil && volume.Annotations["storage-provisioner/move"] == "" && volume.Status.Phase == v1.VolumeBound, err
	})
	return volume, err
}

// try runs a verb, which it kills at some point in one run of three.
func (u *sizedUser) try(args ...string) (said string, err error) {
	var out bytes.Buffer
	cmd := command(append(args, "-n", u.c.ns, "--timeout", "20s")...)
	if cmd.Stdout, cmd.Stderr = &out, &out; cmd.Start() != nil {
		return "", errors.New("the command does not start")
	} else if u.random.IntN(3) == 0 {
		defer time.AfterFunc(time.Duration(50+u.random.IntN(600))*time.Millisecond, func() { _ = cmd.Process.Kill() }).Stop()
	}
	if err = cmd.Wait(); err != nil {
		u.done["commands cut short"]++
	}
	return out.String(), err
}

// insist runs a verb until it succeeds. After each run, check must hold.
func (u *sizedUser) insist(check func(succeeded bool) error, args ...string) (wrong error) {
	err := until(fmt.Sprint(args, " succeeds"), func() (bool, error) {
		said, err := u.try(args...)
		if wrong = check(err == nil); wrong != nil {
			wrong = fmt.Errorf("after %q (%s): %w", args, fmt.Sprint(err, ": ", said), wrong)
		} else if err != nil {
			return false, fmt.Errorf("%w: %s", err, said)
		}
		return true, nil
	})
	return errors.Join(err, wrong)
}

func (u *sizedUser) transfer(name string, m markedVolume) error {
	// Each user begins with another verb, so that a short run has all three.
	switch u.done["transfers"]++; (u.done["transfers"] + int(u.prefix[1])) % 3 {
	case 0:
		return u.move(name, m)
	case 1:
		return u.rollBack(name, m)
	}
	u.done["imported"]++
	file := filepath.Join(u.c.scratch, name+".tar")
	if err := u.insist(func(bool) error { return nil }, "export", name, "-f", file); err != nil {
		return err
	}
	return u.changeAndReplace(m, "import", name, "-f", file, "--replace")
}

func (u *sizedUser) move(name string, m markedVolume) error {
	u.done["moved"]++
	u.moved[m.volume.Name] = true
	to := map[string]string{"n1": "n2", "n2": "n1"}[nodeOf(m.volume)]
	return u.insist(func(succeeded bool) (err error) {
		if m.volume, err = u.settled(name); err != nil {
			return err
		} else if u.live[name] = m; succeeded && nodeOf(m.volume) != to {
			return fmt.Errorf("the volume is on %s", nodeOf(m.volume))
		}
		// A move that lost this write would show it at the next check.
		next := markedVolume{volume: m.volume, mark: fmt.Sprintf("%040d", u.random.Uint64())}
		err = u.use(m, next.mark)
		m, u.live[name] = next, next
		return err
	}, "move", name, "--to", to)
}

func (u *sizedUser) rollBack(name string, m markedVolume) error {
	u.done["rolled back"]++
	snapshot, owner := name+"-snapshot-dropped", &user{namespace: u.c.ns}
	if err := u.insist(func(succeeded bool) error {
		if succeeded {
			return nil
		}
		return owner.remove(snapshot)
	}, "snapshot", name, "--name", snapshot); err != nil {
		return err
	}
	return errors.Join(u.changeAndReplace(m, "rollback", name, "--to", snapshot), owner.remove(snapshot))
}

// changeAndReplace writes another mark, and runs a verb that must bring m.mark back, whole or not at all.
func (u *sizedUser) changeAndReplace(m markedVolume, args ...string) error {
	changed := strings.Repeat("x", len(m.mark))
	if err := u.use(m, changed); err != nil {
		return err
	}
	return u.insist(func(succeeded bool) error {
		if succeeded {
			return u.use(m, m.mark)
		}
		return u.use(markedVolume{m.volume, changed, m.mark}, changed)
	}, args...)
}
