//go:build linux

package store

import (
	"errors"
	"os"
	"testing"
)

// A sized volume always has a record, and is never reused.
var directoriesOnly = []string{"trash an old volume", "reuse"}

func TestDataRulesHoldForSizedVolumesAfterACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	if inImageSandbox(t, smallExt4) {
		crashEveryOperation(t, directoriesOnly...)
	}
}

func TestDataRulesHoldForBlockVolumesAfterACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	if inImageSandbox(t, smallBlock) {
		crashEveryOperation(t, directoriesOnly...)
	}
}

func TestRandomLivesOfSizedVolumesMatchASimpleModel(t *testing.T) {
	t.Parallel()
	if inImageSandbox(t, smallExt4) {
		matchModel(t, "6")
	}
}

func TestGrowthSurvivesACrashAtEveryStep(t *testing.T) {
	if !inImageSandbox(t, smallXFS) {
		return
	}
	withXFS(t)
	const larger = 400 << 20
	atEveryStep(t, func(s *Store) {
		filled(t, s, "pv", "ns/a")
	}, func(s *Store) { _, _ = s.Grow("pv", larger) }, func(s *Store, root string) {
		reboot(t)
		must(t, s.Attach("pv"))
		image, err := s.Grow("pv", larger)
		usage, usageErr := s.MeasureSized("ns/a")
		record, recordErr := s.Record("pv")
		must(t, errors.Join(err, usageErr, recordErr))
		if image.Size != larger || record.Image != image || usage.OnDisk < larger ||
			usage.Inside.Size <= smallXFS.Size {
			t.Fatalf("got %+v and %+v, and the record has %+v", image, usage, record.Image)
		}
		wantFile(t, root+"/ns/a/mount/data/data", "pv")
		must(t, errors.Join(s.Trash("pv", "ns/a"), os.RemoveAll(root)))
	})
}
