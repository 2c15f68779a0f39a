//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// These are the moves, imports and rollbacks of the fault run. Besides the agents, their commands are killed too.

// settled waits until a claim is Bound to a PV that is not being moved.
func (u *sizedUser) settled(name string) (volume *PV, err error) {
	err = until(name+" is Bound", func() (bool, error) {
		claim, err := Admin.CoreV1().PersistentVolumeClaims(u.c.NS).Get(Ctx, name, Get)
		if err != nil || claim.Status.Phase != v1.ClaimBound {
			return false, err
		}
		volume, err = Admin.CoreV1().PersistentVolumes().Get(Ctx, claim.Spec.VolumeName, Get)
		return err == nil && volume.Annotations["storage-provisioner/move"] == "" &&
			volume.Status.Phase == v1.VolumeBound, err
	})
	return volume, err
}

// try runs a verb, which it kills at some point in one run of three.
func (u *sizedUser) try(args ...string) (said string, err error) {
	var out bytes.Buffer
	cmd := Command(append(args, "-n", u.c.NS, "--timeout", "20s")...)
	if cmd.Stdout, cmd.Stderr = &out, &out; cmd.Start() != nil {
		return "", errors.New("the command does not start")
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = cmd.Wait()
	}()
	if u.killWhen != nil && u.random.IntN(3) > 0 {
		for !IsClosed(ended) && !u.killWhen() {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Duration(u.random.IntN(40)) * time.Millisecond)
		_ = cmd.Process.Kill()
	} else if u.random.IntN(3) == 0 {
		defer time.AfterFunc(time.Duration(50+u.random.IntN(600))*time.Millisecond, func() {
			_ = cmd.Process.Kill()
		}).Stop()
	}
	if <-ended; err != nil {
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
	// Each user begins with another verb, so that a short run has them all.
	switch u.done["transfers"]++; (u.done["transfers"] + int(u.prefix[1])) % 6 {
	case 5:
		return u.rollBackPair(name, m)
	case 0:
		return u.move(name, m)
	case 1:
		return u.rollBack(name, m)
	case 2:
		return u.deleteDuringMove(name, m)
	case 3:
		return u.cloneDuringMove(name, m)
	}
	u.done["imported"]++
	file := filepath.Join(u.c.Scratch, name+".tar")
	if err := u.insist(func(bool) error { return nil }, "export", name, "-f", file, "--overwrite"); err != nil {
		return err
	}
	return u.changeAndReplace(m, "import", name, "-f", file, "--replace")
}

func (m markedVolume) otherNode() string {
	return map[string]string{"n1": "n2", "n2": "n1"}[NodeOf(m.volume)]
}

// duringMove runs one move, and causes an event once that has reached the PV or has ended.
func (u *sizedUser) duringMove(name string, m markedVolume, event func() error) error {
	u.moved[m.volume.Name] = true
	cmd, ended := Command("move", name, "--to", m.otherNode(), "-n", u.c.NS, "--timeout", "20s"), make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Run() // the event may well fail the move
	}()
	defer func() { <-ended }()
	err := until(name+" is being moved", func() (bool, error) {
		volume, err := Admin.CoreV1().PersistentVolumes().Get(Ctx, m.volume.Name, Get)
		return IsClosed(ended) || err == nil && volume.Annotations["storage-provisioner/move"] != "", nil
	})
	time.Sleep(time.Duration(u.random.IntN(300)) * time.Millisecond)
	return errors.Join(err, event())
}

// deleteDuringMove wants a PV with the policy Retain to outlast its claim, with its data.
func (u *sizedUser) deleteDuringMove(name string, m markedVolume) error {
	u.done["deleted during a move"]++
	pvs := Admin.CoreV1().PersistentVolumes()
	setPolicy := func(policy string) error {
		return until(name+" has the policy "+policy, func() (bool, error) {
			patch := `{"spec":{"persistentVolumeReclaimPolicy":"` + policy + `"}}`
			_, err := pvs.Patch(Ctx, m.volume.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			return true, err
		})
	}
	if err := setPolicy("Retain"); err != nil {
		return err
	} else if err := u.duringMove(name, m, func() error {
		return (&user{namespace: u.c.NS}).remove(name)
	}); err != nil {
		return err
	}
	delete(u.live, name)
	if err := until(m.volume.Name+" is Released", func() (bool, error) {
		volume, err := pvs.Get(Ctx, m.volume.Name, Get)
		if err == nil {
			m.volume = volume
		}
		return volume.Status.Phase == v1.VolumeReleased && volume.Annotations["storage-provisioner/move"] == "", err
	}); err != nil {
		return err
	}
	return errors.Join(u.use(m, m.mark), setPolicy("Delete"))
}

func (u *sizedUser) cloneDuringMove(name string, m markedVolume) error {
	u.done["cloned during a move"]++
	clone, owner := name+"-clone-dropped", &user{namespace: u.c.NS, random: u.random}
	if err := u.duringMove(name, m, func() error {
		_, err := owner.create(clone, m.sameKind, CloneOf(name), Asking("16Mi"))
		return err
	}); err != nil {
		return err
	}
	copied, err := u.settled(clone)
	if err == nil {
		m.volume, err = u.settled(name)
	}
	if err != nil {
		return err
	}
	u.live[name] = m
	return errors.Join(u.use(markedVolume{volume: copied, mark: m.mark}, m.mark), owner.remove(clone))
}

func (u *sizedUser) move(name string, m markedVolume) error {
	u.done["moved"]++
	u.moved[m.volume.Name] = true
	to := m.otherNode()
	return u.insist(func(succeeded bool) (err error) {
		if m.volume, err = u.settled(name); err != nil {
			return err
		} else if u.live[name] = m; succeeded && NodeOf(m.volume) != to {
			return fmt.Errorf("the volume is on %s", NodeOf(m.volume))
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
	snapshot, owner := name+"-snapshot-dropped", &user{namespace: u.c.NS}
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
