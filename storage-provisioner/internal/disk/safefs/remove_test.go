//go:build linux

package safefs

import (
	"fmt"
	"syscall"
	"testing"
)

func TestRemovalOfDeepAndWideTreesNeedsFewDescriptors(t *testing.T) {
	parent, dir := withVolume(t)
	for i := range 3 * nameBatch {
		write(t, fmt.Sprint(dir, "/wide/", i), "")
	}
	d, err := OpenRoot(dir)
	must(t, err)
	for range 3000 { // far longer than PATH_MAX
		must(t, d.Mkdir("deep", 0o755))
		next, err := d.Open("deep")
		must(t, err)
		d.Close()
		d = next
	}
	d.Close()
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 100, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	must(t, parent.RemoveTree(t.Context(), "a", func() {}))
	if names, err := parent.Names(); len(names) > 0 || err != nil {
		t.Fatalf("%q is left (%v)", names, err)
	}
}
