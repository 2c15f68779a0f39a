//go:build linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"strings"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// rollBackPair rolls a volume back together with one on the other node. The command is often killed just when the first
// of the two is prepared, or has its new contents.
func (u *sizedUser) rollBackPair(name string, m markedVolume) error {
	u.done["rolled back in a pair"]++
	other, snapshot, owner := name+"-partner-dropped", name+"-dropped", &user{namespace: u.c.NS, random: u.random}
	partner, err := u.createPartner(other, m)
	if err != nil {
		return err
	}
	removeSnapshot := func() error {
		return errors.Join(owner.remove(snapshot+"-"+name), owner.remove(snapshot+"-"+other))
	}
	if err := u.insist(func(succeeded bool) error {
		if succeeded {
			return nil
		}
		return removeSnapshot()
	}, "snapshot", name, other, "--name", snapshot); err != nil {
		return err
	}
	changed := strings.Repeat("x", len(m.mark))
	if err := errors.Join(u.use(m, changed), u.use(partner, changed)); err != nil {
		return err
	}
	pair := []markedVolume{m, partner}
	u.killWhen = func() bool {
		at := pair[u.random.IntN(2)].volume
		_, err := os.Stat(u.c.Nodes[NodeOf(at)].Path(AddonRoot + "/" + MetaDir + "/volumes/" + at.Name + ".new"))
		return err == nil
	}
	err = u.insist(func(succeeded bool) error {
		// Reading a mark takes a volume that a pod could mount, so the first says what the second must hold.
		if succeeded {
			return errors.Join(u.use(m, m.mark), u.use(partner, m.mark))
		}
		both, err := u.swapMark(m, changed)
		if err != nil || both != m.mark && both != changed {
			return errors.Join(fmt.Errorf("%s holds %q", name, both), err)
		}
		return u.use(markedVolume{volume: partner.volume, mark: both}, changed)
	}, "rollback", name, other, "--to", snapshot)
	u.killWhen = nil
	return errors.Join(err, removeSnapshot(), owner.remove(other))
}

func (u *sizedUser) createPartner(name string, m markedVolume) (partner markedVolume, err error) {
	u.placing.RLock()
	defer u.placing.RUnlock()
	owner := &user{namespace: u.c.NS, random: u.random}
	if _, err = owner.create(name, m.sameKind, Asking("16Mi"), SentTo(m.otherNode())); err == nil {
		partner.volume, err = u.settled(name)
	}
	if err == nil {
		err = u.use(partner, m.mark)
	}
	partner.mark = m.mark
	return partner, err
}
