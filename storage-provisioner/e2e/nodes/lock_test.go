//go:build linux

package nodes

import (
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestRestartTakesItsOwnLockBack(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	volume := f.Filled("data")
	before := f.Lock()
	f.Agent.Kill()
	f.DeleteClaim("data")

	f.Start()
	// Had it waited out the lease, the lock would have changed hands.
	if after := f.Lock(); after.HolderIdentity != before.HolderIdentity ||
		after.LeaderTransitions != before.LeaderTransitions ||
		!after.AcquireTime.Equal(&before.AcquireTime) || after.LeaseDurationSeconds != 15 {
		t.Fatalf("the lock was %+v and is %+v", before, after)
	}
	f.AwaitReclaimed(volume)
	f.Agent.Stop()
	if holder := f.Lock().HolderIdentity; holder != "" {
		t.Fatalf("after SIGTERM the lock is held by %q", holder)
	}
}

func TestNeverWorksBesideTheOldProvisioner(t *testing.T) {
	f := NewFixture(t)
	f.Use(RealBuild)
	f.Start()
	volume := f.Filled("data")
	f.RenewAsOld()
	f.Agent.AwaitLog("Another provisioner holds the lock")
	f.DeleteClaim("data")
	claim := f.Claim("next")
	standsBy := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
			if holder := f.Lock().HolderIdentity; holder != "minikube_5e1f" || f.PV(NameFor(claim)) != nil {
				t.Fatalf("the lock is held by %q, and the PVs are %v", holder, f.AllPVs())
			}
			f.WantData(DirOf(volume), "data")
			f.RenewAsOld()
		}
	}
	standsBy(2 * time.Second)
	f.Agent.Stop()
	f.Launch()
	standsBy(20 * time.Second) // longer than a lease

	f.Bound(claim)
	f.AwaitReclaimed(volume)
}

// An agent creates a missing lock with an update. That must fail if another provisioner has created the lock first.
func TestCreatingALockNeverOverwritesOne(t *testing.T) {
	f := NewFixture(t)
	f.RenewAsOld()
	p := f.NewProxy()
	p.Apply(func(r *http.Request) int {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/endpoints/"+LockName) {
			return http.StatusNotFound
		}
		return 0
	})
	f.Launch(Launch{Config: p.Config})
	f.Await("the agent has tried to create the lock", func() bool { return len(p.CallsWith("PUT ")) > 0 })
	if calls := p.CallsWith("PUT "); !strings.HasSuffix(calls[0], LockName+" 409") ||
		f.Lock().HolderIdentity != "minikube_5e1f" {
		t.Fatalf("the calls were %q, and the lock is %+v", calls, f.Lock())
	}
	f.SetLock("{}")
}

func TestLostLockIsRegained(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.SetLock("{garbled")
	f.Agent.AwaitLog("Another provisioner holds the lock")
	f.Filled("after-garbling")

	endpoints := Admin.CoreV1().Endpoints("kube-system")
	f.Must(endpoints.Delete(Ctx, LockName, AtOnce))
	f.Await("the lock is made again", func() bool {
		_, err := endpoints.Get(Ctx, LockName, Get)
		return !apierrors.IsNotFound(err)
	})
	f.Filled("after-deletion")
}

func TestSecondAgentOnARootWaitsForTheFirst(t *testing.T) {
	f := NewFixture(t)
	first := f.Start()
	second := f.Launch()
	second.AwaitLog("another storage-provisioner is using the root")
	f.Filled("data")
	if strings.Contains(second.Logged(), "lease") {
		t.Fatal("the second agent went for the lock")
	}
	first.Kill()
	second.AwaitServing()
}
