package volumes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
)

func TestGroupsRunOnceAndAFewAtATime(t *testing.T) {
	client, err := cluster.Connect(&rest.Config{}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	for limit, want := range map[time.Duration]string{
		time.Hour:              "6 calls in 2s: 2 of 7 volumes could not be moved, for the reasons above",
		500 * time.Millisecond: "4 calls in 1s: 4 of 7 volumes could not be moved, because the command was interrupted",
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			var calls atomic.Int32
			began := time.Now()
			// The two of a group are far apart, because the fake clock stands still while one waits for the other.
			err := forEachGroup(ctx, &Cluster{Client: client}, 4, []string{"f", "a", "b", "c", "d", "e", "f"}, "moved",
				func(item string) string { return item }, func(group []string) error {
					calls.Add(1)
					if time.Sleep(time.Second); len(group) > 1 {
						return errors.New("a group fails together")
					}
					return nil
				})
			if got := fmt.Sprintf("%d calls in %v: %v", calls.Load(), time.Since(began), err); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
