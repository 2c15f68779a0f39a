//go:build linux

package contents

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestImportGivesANewClaimWhatWasExported(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.pv.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRetain
		f.must(f.export())
		f.must(f.importNew())
		left, imported := f.onlyTrash(f.n2)
		f.checkSame("the imported data", imported, f.tree(f.dir))
		if claim := f.claims[1]; claim.Name != "copy" || volume.OriginOf(claim).Restore != left.Volume {
			f.Errorf("claim %s does not restore %s: %v", claim.Name, left.Volume, claim.Annotations)
		}
		if claim := left.Claim; claim.Namespace != "shop" || claim.Size != "1Mi" || !claim.Retain {
			f.Errorf("the data waits for the claim %+v", claim)
		}
	})
}

func TestReplaceKeepsTheOldContentsInTheTrash(t *testing.T) {
	withFixture(t, func(f *fixture) {
		exported := f.tree(f.dir)
		f.must(f.export())
		f.change()
		changed := f.tree(f.dir)
		f.must(f.replace())
		left, old := f.onlyTrash(f.n1)
		f.checkSame("the volume", f.tree(f.dir), exported)
		f.checkSame("the trash", old, changed)
		events := strings.Join(f.n1.TakeEvents(), "\n")
		if !strings.Contains(events, kube.ReasonRolledBack) || !strings.Contains(events, left.Volume) {
			f.Errorf("no event names %s: %q", left.Volume, events)
		}
	})
}

func TestMoveKeepsTheOldCopyInTheTrash(t *testing.T) {
	withFixture(t, func(f *fixture) {
		want := f.tree(f.dir)
		f.must(f.move())
		_, old := f.onlyTrash(f.n1)
		f.checkSame("the trash", old, want)
		f.checkSame("the moved volume", f.tree(volume.Dir(f.pv)), want)
		if !strings.HasPrefix(volume.Dir(f.pv), f.n2.Root.Path+"/shop/db") {
			f.Errorf("the PV points at %s", volume.Dir(f.pv))
		}
	})
}

func TestExportOfAChangingVolumeIsWholeOnlyIfLive(t *testing.T) {
	for _, live := range []bool{false, true} {
		withFixture(t, func(f *fixture) {
			f.n1.midway = func(net.Conn) { f.change() }
			var stdout bytes.Buffer
			options := volumes.ExportOptions{
				Set: setOf("db", ""), File: volumes.StandardStream, Stdout: &stdout, Live: live,
			}
			exportErr := f.command.Export(f.ctx, options)
			f.must(os.WriteFile(f.archive, stdout.Bytes(), 0o600))
			if importErr := f.importNew(); (exportErr == nil) != live || (importErr == nil) != live {
				f.Errorf("with --live=%v, export returns %v and import returns %v", live, exportErr, importErr)
			}
		})
	}
}

func TestExportOfAVolumeThatChangesOnceIsMadeFromACopy(t *testing.T) {
	withFixture(t, func(f *fixture) {
		var once sync.Once
		f.n1.midway = func(net.Conn) { once.Do(f.change) }
		f.must(f.export())
		f.must(f.importNew())
		_, imported := f.onlyTrash(f.n2)
		f.checkSame("the imported data", imported, f.tree(f.dir))
		if left, _ := os.ReadDir(f.n1.Root.Path + "/.storage-provisioner/trash"); len(left) > 0 {
			f.Errorf("the copy has stayed: %v", left)
		}
	})
}

func TestAFileThatAppearsDuringAnExportIsKept(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.n1.midway = func(net.Conn) { _ = os.WriteFile(f.archive, []byte("other"), 0o600) }
		err := f.export()
		entries, _ := os.ReadDir(filepath.Dir(f.archive))
		if got, _ := os.ReadFile(f.archive); err == nil || string(got) != "other" || len(entries) != 1 {
			f.Errorf("got %v, %d bytes and %v", err, len(got), entries)
		}
	})
}

func TestOnlyLiveVolumesHaveRecords(t *testing.T) {
	withFixture(t, func(f *fixture) {
		names := []string{"unknown", f.pv.Name, f.n1.Trash(f.n1.Bound("deleted")).Name}
		reply, err := f.ask(protocol.Request{HasRecords: names})
		if err != nil || !slices.Equal(reply.Volumes, []string{f.pv.Name}) {
			f.Errorf("got %q and %v", reply.Volumes, err)
		}
	})
}

// The command refuses most of these requests by itself, but the agent must not rely on that.
func TestAgentRefuses(t *testing.T) {
	withFixture(t, func(f *fixture) {
		type request = protocol.Request
		pv, claim, deleted := f.pv.Name, f.claims[0], f.n1.Trash(f.n1.Bound("deleted")).Name
		foreign := claim.DeepCopy()
		foreign.Spec.StorageClassName = new("theirs")
		for name, c := range map[string]struct {
			request request
			want    volume.Code
		}{
			"an unknown verb": {request{}, volume.CodeUnknown},
			"a newer protocol": {
				request{Protocol: protocol.Revision + 1, HasRecords: []string{pv}}, volume.CodeUnknown},
			"another namespace's PV": {
				request{Export: &protocol.Export{Namespace: "bank", Volume: pv}}, volume.CodeSourceUnusable},
			"another namespace's trash": {
				request{Export: &protocol.Export{Namespace: "bank", Volume: deleted}}, volume.CodeNothingToRestore},
			"another provisioner's class": {
				request{Import: &protocol.Import{Claim: foreign}}, volume.CodeInvalidClass},
			"another claim's PV": {
				request{Replace: &protocol.Replace{Volume: pv, Claim: "other"}}, volume.CodeSourceNotReady},
			"more than the disk has": {
				request{Replace: &protocol.Replace{Volume: pv, Claim: claim.UID, Size: protocol.Size{Bytes: 1 << 60}}},
				volume.CodeNoRoom},
			"a move to the PV's own root": {
				request{Arrive: &protocol.Arrive{Volume: pv}}, volume.CodeSourceUnusable},
			"a move to a root that the agent lacks": {
				request{Arrive: &protocol.Arrive{Volume: pv, Root: "/other"}}, volume.CodeNoSuitableNode},
		} {
			if _, err := f.ask(c.request); err == nil || codeOf(err) != c.want {
				f.Errorf("%s: got %v, want %s", name, err, c.want)
			}
			f.settle()
		}
	})
}

func codeOf(err error) volume.Code {
	problem, _ := errors.AsType[volume.Problem](err)
	return problem.Code
}

// awaitClose keeps the rest of the data from outrunning a cancellation. A pipe that either end has closed
// accepts no deadline.
func awaitClose(conn net.Conn) {
	for conn.SetDeadline(time.Time{}) == nil {
		runtime.Gosched()
	}
}

func TestFailedTransferChangesNothing(t *testing.T) {
	export, importNew, replace, move := (*fixture).export, (*fixture).importNew, (*fixture).replace, (*fixture).move
	midway := func(act func(*fixture, net.Conn)) func(*fixture) {
		return func(f *fixture) {
			f.n1.midway = func(conn net.Conn) { act(f, conn) }
			f.n2.midway = f.n1.midway
		}
	}
	var (
		breakStream = midway(func(_ *fixture, conn net.Conn) { _ = conn.Close() })
		interrupt   = midway(func(f *fixture, conn net.Conn) { f.interrupt(); awaitClose(conn) })
		stopAgents  = midway(func(f *fixture, conn net.Conn) { f.stopAgents(); awaitClose(conn) })
		rejectClaim = midway(func(f *fixture, _ net.Conn) { f.rejected = createClaim })
		truncate    = func(f *fixture) { f.must(os.Truncate(f.archive, fileSize/2)) }
		reserve     = func(f *fixture) { f.n1.reserved.Store(f.pv.Name, "for another command") }
		reject      = func(pattern string) func(*fixture) { return func(f *fixture) { f.rejected = pattern } }
		startPod    = func(f *fixture) {
			f.latePods = `{"metadata": {"namespace": "shop", "name": "late"},
				"spec": {"nodeName": "n1", "volumes": [{"persistentVolumeClaim": {"claimName": "db"}}]}}`
		}
		addPVInside = func(f *fixture) {
			f.must(f.n1.View.Volumes.GetStore().Add(&volume.PV{Meta: volume.Meta{Name: "inner"}, Dir: f.dir + "/sub"}))
		}
	)
	lost := relay.ErrLost.Error()
	for name, c := range map[string]struct {
		verb  func(*fixture) error
		cause func(*fixture)
		want  string // a part of the error
	}{
		"export over a stream that breaks":  {export, breakStream, lost},
		"export that is interrupted":        {export, interrupt, "interrupted"},
		"import over a stream that breaks":  {importNew, breakStream, lost},
		"import that is interrupted":        {importNew, interrupt, "interrupted"},
		"import to an agent that stops":     {importNew, stopAgents, lost},
		"import of a truncated archive":     {importNew, truncate, "The archive cannot be used"},
		"import whose claim is rejected":    {importNew, rejectClaim, "cannot create the claim"},
		"replace over a stream that breaks": {replace, breakStream, lost},
		"replace that is interrupted":       {replace, interrupt, "interrupted"},
		"replace with a truncated archive":  {replace, truncate, "The archive cannot be used"},
		"replace under a new pod":           {replace, startPod, "is in use by 1 pod"},
		"replace around another PV":         {replace, addPVInside, "PV inner points at"},
		"move over a stream that breaks":    {move, breakStream, lost},
		"move that is interrupted":          {move, interrupt, "interrupted"},
		"move under a new pod":              {move, startPod, "is in use by 1 pod"},
		"move during another transfer":      {move, reserve, "Another command is moving or replacing"},
		"move whose offer is rejected":      {move, reject(patchPV), "cannot be annotated"},
		"move whose new PV is rejected":     {move, reject(createPV), "rejected a dry run"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // most of the time goes to syncing the disk
			withFixture(t, func(f *fixture) {
				f.must(f.export())
				f.change()
				f.settle()
				c.cause(f)
				files, n1, n2 := f.tree(filepath.Dir(f.archive)), f.tree(f.n1.Root.Path), f.tree(f.n2.Root.Path)
				if err := c.verb(f); err == nil || !strings.Contains(err.Error(), c.want) {
					f.Errorf("got %v, want %q", err, c.want)
				}
				f.settle()
				f.checkSame("the archive's directory", f.tree(filepath.Dir(f.archive)), files)
				f.checkSame("the root of n1", f.tree(f.n1.Root.Path), n1)
				f.checkSame("the root of n2", f.tree(f.n2.Root.Path), n2)
				if len(f.claims) > 1 || volume.Dir(f.pv) != f.dir {
					f.Errorf("there are %d claims, and the PV points at %s", len(f.claims), volume.Dir(f.pv))
				}
			})
		})
	}
}

func TestFenceDoesNotAdoptADirectoryOfASwappedDisk(t *testing.T) {
	withFixture(t, func(f *fixture) {
		agent, pv := f.n1, f.n1.View.PV(f.pv.Name)
		data, err := agent.View.DataOf(pv, "shop")
		f.must(err)
		f.must(os.Rename(agent.Root.Path, f.TempDir()+"/old"))
		f.must(errors.Join(os.MkdirAll(pv.Dir, 0o755), os.WriteFile(pv.Dir+"/foreign", nil, 0o600)))
		agent.Store, err = agent.Root.Open()
		f.must(err)
		err = transfer{Server: agent.server}.fence(liveVolume{Data: data, pv: pv})
		if phase := agent.Store.Phase(pv.Name); err == nil || phase != store.NoRecord {
			f.Errorf("the fence returned %v, and left the other disk's directory in phase %v", err, phase)
		}
	})
}
