//go:build linux

package lifecycle

import (
	"errors"
	"os"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
)

func TestOnlyAClaimThatTheSchedulerPlacesIsToldThatItMayReturn(t *testing.T) {
	f := newFixture(t)

	f.Must(errors.Join(os.RemoveAll(f.Root.Path), os.WriteFile(f.Root.Path, nil, 0o600)))
	for mode, want := range map[storagev1.VolumeBindingMode]bool{
		storagev1.VolumeBindingImmediate: false, storagev1.VolumeBindingWaitForFirstConsumer: true,
	} {
		failed := &facts{claim: f.Claim("db"), class: &storagev1.StorageClass{VolumeBindingMode: &mode}, root: f.Root}
		got := f.handBackIfFaulty(f.Context(), failed, errors.New("it failed")).Error()
		if !strings.Contains(got, "asked for the claim to be scheduled to another node") ||
			strings.Contains(got, "cordon the node") != want {
			t.Errorf("%s: got %q", mode, got)
		}
	}
}
