package election

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const recordKey = resourcelock.LeaderElectionRecordAnnotationKey

// longestPoll is the longest that client-go waits between two attempts to acquire a lock.
func longestPoll() time.Duration { return timers.LockRetry * 22 / 10 }

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// heldBy returns the record of a holder that has just renewed its lock.
func heldBy(holder string, lease time.Duration) string {
	return fmt.Sprintf(`{"holderIdentity": %q, "leaseDurationSeconds": %d, "renewTime": %q}`,
		holder, int(lease.Seconds()), time.Now().UTC().Format(time.RFC3339))
}

func (s *server) setEndpoints(annotations map[string]string) {
	object := s.parse("endpoints", `"metadata": {}`)
	object.SetNamespace(protocol.LockNamespace)
	object.SetName(protocol.EndpointsName)
	object.SetAnnotations(annotations)
	s.set("endpoints", object)
}

func (s *server) endpointsHolder() string {
	var object endpoints
	object.Annotations = s.annotations()
	current, _ := recordIn(&object)
	return current.HolderIdentity
}

func (s *server) startStock(id string) (*process, *Stock) {
	p := s.newProcess()
	stock := NewStock(p.API, id, func() {}, noInventory, nil)
	go stock.Run(p.ctx)
	synctest.Wait()
	return p, stock
}

type agent struct {
	*process
	*Addon
	leading atomic.Value // while lead runs, "after " and its expiredNode; otherwise ""
	changes atomic.Int32
}

func (s *server) startAgent(node string) *agent {
	a := &agent{process: s.newProcess()}
	a.leading.Store("")
	a.Addon = NewAddon(a.API, node+"/root", func() { a.changes.Add(1) })
	// The informers stop last, because client-go leaks a goroutine if a watch stops with an event under way.
	watching, stopWatching := context.WithCancel(context.Background())
	s.Cleanup(func() { synctest.Wait(); stopWatching() })
	kube.Start(watching, a.Informers()...)
	go a.Run(a.ctx, func(ctx context.Context, expiredNode string) {
		a.leading.Store("after " + expiredNode)
		<-ctx.Done()
		a.leading.Store("")
	})
	synctest.Wait()
	return a
}

func TestStockWaitsOnlyForAnotherHolder(t *testing.T) {
	full := endpointsLeaseDuration
	for name, c := range map[string]struct {
		record string
		waits  bool
	}{
		"its own lock from before a restart": {heldBy(protocol.StockPrefix+"n1", full), false},
		"a released lock":                    {heldBy("", time.Second), false},
		"a lock with no record":              {"", false},
		"a stranger's lock":                  {heldBy("minikube", full), true},
		"a stranger's short lease":           {heldBy("minikube", time.Second), true},
		"a damaged record":                   {"{", true},
	} {
		runCase(t, name, func(s *server) {
			s.setEndpoints(map[string]string{recordKey: c.record})
			_, stock := s.startStock("n1")
			if c.waits {
				if pass(full - time.Millisecond); stock.MayServe("") {
					s.Fatal("the lock was taken before it had lapsed")
				}
				pass(longestPoll())
			}
			if !stock.MayServe("") || s.endpointsHolder() != protocol.StockPrefix+"n1" {
				s.Errorf("the lock was not taken, and its holder is %q", s.endpointsHolder())
			}
		})
	}
}

func TestStockLeavesALiveLockUntilItIsReleased(t *testing.T) {
	withServer(t, func(s *server) {
		p, first := s.startStock("n1")
		_, second := s.startStock("n2")
		if pass(3 * endpointsLeaseDuration); !first.Leads() || second.Leads() {
			s.Fatal("the first process has not kept the lock to itself")
		}
		p.stop()
		if pass(longestPoll()); first.Leads() || !second.Leads() {
			s.Error("the lock was not handed over")
		}
	})
}

func TestStockStopsServingOnceItCannotCountOnTheLock(t *testing.T) {
	steal := func(p *process) { p.setEndpoints(map[string]string{recordKey: heldBy("minikube", time.Hour)}) }
	for name, c := range map[string]struct {
		lose   func(*process)
		within time.Duration
		holder string
	}{
		"the API server is away": {(*process).disconnect, endpointsRenewDeadline, protocol.StockPrefix + "n1"},
		"the lock is stolen":     {steal, timers.LockRenewal, "minikube"},
		"the lock is stolen just before the release": {
			func(p *process) { steal(p); p.stop() }, 0, "minikube"},
	} {
		runCase(t, name, func(s *server) {
			p, stock := s.startStock("n1")
			c.lose(p)
			if pass(c.within); stock.Leads() || s.endpointsHolder() != c.holder {
				s.Errorf("Leads is %v, and the holder is %q", stock.Leads(), s.endpointsHolder())
			}
		})
	}
}

func TestCreatingALockNeverOverwritesOne(t *testing.T) {
	for name, newElector := range map[string]func(*kube.API, string) *elector{
		"Endpoints": func(api *kube.API, id string) *elector {
			return newEndpointsElector(api.Core, id, noInventory)
		},
		"Lease": func(api *kube.API, id string) *elector { return NewLease(api, "lock", id, nil).elector },
	} {
		runCase(t, name, func(s *server) {
			api := s.newProcess().API
			first, second := newElector(api, "n1"), newElector(api, "n2")
			err := first.Create(s.Context(), record{HolderIdentity: first.Identity()})
			if err != nil || !first.Leads() {
				s.Fatalf("the first creation returns %v", err)
			}
			err = second.Create(s.Context(), record{HolderIdentity: second.Identity()})
			if !apierrors.IsConflict(err) || second.Leads() {
				s.Errorf("the second creation returns %v, and Leads is %v", err, second.Leads())
			}
		})
	}
}

func TestLeaseIsHandedOver(t *testing.T) {
	for name, c := range map[string]struct {
		end   func(*agent)
		after time.Duration
		want  string
	}{
		"at once after a release": {func(a *agent) { a.stop() }, 0, "after "},
		"as soon as it expires":   {(*agent).kill, timers.LeaseDuration, "after n1"},
		"no sooner if it is deleted": {
			func(a *agent) { a.kill(); a.set("leases", nil) }, timers.LeaseDuration, "after n1"},
	} {
		runCase(t, name, func(s *server) {
			first, second := s.startAgent("n1"), s.startAgent("n2")
			pass(20 * timers.LockRenewal)
			if holder, _ := second.Holder(); holder != "n1" || !first.Leads() || second.Leads() {
				s.Fatalf("the first agent has not kept the Lease to itself, and the holder is %q", holder)
			}
			if c.end(first); c.after > 0 {
				if pass(c.after - time.Millisecond); second.Leads() {
					s.Fatal("the Lease was taken before it had expired")
				}
			}
			if pass(time.Millisecond); first.Leads() || second.leading.Load() != c.want {
				s.Errorf("the agents lead %q and %q, want %q", first.leading.Load(), second.leading.Load(), c.want)
			}
			if holder := s.endpointsHolder(); holder != protocol.AddonPrefix+"n2/root" {
				s.Errorf("the new leader has left the Endpoints lock to %q", holder)
			}
		})
	}
}

func TestRestartedAgentTakesItsLeaseBack(t *testing.T) {
	withServer(t, func(s *server) {
		s.startAgent("n1").kill()
		if a := s.startAgent("n1"); !a.Leads() || a.leading.Load() != "after " {
			s.Errorf("Leads is %v, and the agent leads %q", a.Leads(), a.leading.Load())
		}
	})
}

func TestTermLastsUntilAnotherAgentHasTheLease(t *testing.T) {
	withServer(t, func(s *server) {
		a := s.startAgent("n1")
		term := a.Term()
		if pass(3 * timers.LeaseDuration); term == 0 || a.Term() != term || a.changes.Load() != 1 {
			s.Fatalf("renewals took term %d to %d, with %d calls of onChange", term, a.Term(), a.changes.Load())
		}
		s.set("leases", s.parse("leases", fmt.Sprintf(
			`"metadata": {"namespace": %q, "name": %q},
			"spec": {"holderIdentity": "other", "leaseDurationSeconds": 10}`,
			protocol.LockNamespace, protocol.LeaseName)))
		if pass(timers.LockRetry); a.Term() != 0 || a.leading.Load() != "" {
			s.Fatalf("under another holder, the term is %d and the agent leads %q", a.Term(), a.leading.Load())
		}
		if pass(timers.LeaseDuration + timers.LockRenewal); a.Term() <= term || a.changes.Load() != 2 {
			s.Errorf("term %d follows %d, with %d calls of onChange", a.Term(), term, a.changes.Load())
		}
	})
}

func TestAddonLeavesMinikubesClaimsToALiveProvisioner(t *testing.T) {
	withServer(t, func(s *server) {
		minikube, _ := s.startStock("minikube")
		a := s.startAgent("n1")
		pass(3 * endpointsLeaseDuration)
		if a.MayServe(volume.MinikubeProvisioner) || !a.MayServe(volume.LocalProvisioner) {
			s.Fatal("the agent must serve its own provisioner name, and not minikube's")
		}
		minikube.kill()
		before := a.changes.Load()
		pass(endpointsLeaseDuration + 2*longestPoll())
		if !a.MayServe(volume.MinikubeProvisioner) || a.changes.Load() == before {
			s.Fatalf("the agent does not begin to serve, and the holder is %q", s.endpointsHolder())
		}
		if a.stop(); !strings.HasPrefix(s.endpointsHolder(), protocol.AddonPrefix) {
			s.Error("the Endpoints lock was released, so minikube's provisioner could take it between two leaders")
		}
	})
}

func TestAddonRemovesOnlyTheStockAgentsAnnotations(t *testing.T) {
	withServer(t, func(s *server) {
		s.setEndpoints(map[string]string{
			protocol.LockAnnotation: "x",
			"users":                 "x",
		})
		s.startAgent("n1")
		if got := slices.Sorted(maps.Keys(s.annotations())); !slices.Equal(got, []string{recordKey, "users"}) {
			s.Errorf("the lock has the annotations %q", got)
		}
	})
}

func TestMinikubesProvisionerStaysOutWhileTheLeaderChanges(t *testing.T) {
	const step = 100 * time.Millisecond
	for phase := range timers.LockRenewal / time.Second {
		withServer(t, func(s *server) {
			first, second := s.startAgent("n1"), s.startAgent("n2")
			last, since := s.annotations()[recordKey], time.Now()
			writesIn := func(span time.Duration) (writes int) {
				for range span / step {
					if pass(step); time.Since(since) >= endpointsLeaseDuration {
						s.Fatalf("the lock was not renewed for %v", time.Since(since))
					} else if current := s.annotations()[recordKey]; current != last {
						last, since, writes = current, time.Now(), writes+1
					}
				}
				return writes
			}
			if writes := writesIn(time.Minute + phase*time.Second); writes > 7 {
				s.Errorf("the lock was written %d times in a minute", writes)
			}
			first.kill()
			if writesIn(30 * time.Second); !second.Leads() {
				s.Error("the second agent has not taken over")
			}
		})
	}
}

func TestAStandInThatFailsTriesAgainBeforeTheLockExpires(t *testing.T) {
	withServer(t, func(s *server) {
		first, second := s.startAgent("n1"), s.startAgent("n2")
		before := s.annotations()[recordKey]
		first.kill()
		second.disconnect()
		if pass(standInAfter); s.annotations()[recordKey] != before {
			s.Fatal("the first attempt was to fail")
		}
		second.mu.Lock()
		second.cut = false
		second.mu.Unlock()
		if pass(endpointsLeaseDuration - standInAfter - time.Second); s.annotations()[recordKey] == before {
			s.Error("the lock was not renewed")
		}
	})
}

func TestAnAgentThatStopsLeavesTheEndpointsLockItsWholeTime(t *testing.T) {
	withServer(t, func(s *server) {
		a := s.startAgent("n1")
		pass(timers.LockRenewal - time.Second)
		before := s.annotations()[recordKey]
		if a.stop(); s.annotations()[recordKey] == before {
			s.Error("the lock was not renewed")
		}
	})
}

func TestStockPublishesAChangeBeforeItsRenewalIsDue(t *testing.T) {
	withServer(t, func(s *server) {
		p, changed := s.newProcess(), timers.NewSignal()
		go NewStock(p.API, "n1", func() {}, func() string { return time.Now().String() }, changed).Run(p.ctx)
		pass(time.Second)
		first := s.annotations()[protocol.LockAnnotation]
		if pass(timers.LockRenewal / 2); s.annotations()[protocol.LockAnnotation] != first {
			s.Fatal("the lock was written although nothing had changed")
		}
		changed.Wake()
		if pass(time.Millisecond); s.annotations()[protocol.LockAnnotation] == first {
			s.Error("the change was not published")
		}
	})
}
