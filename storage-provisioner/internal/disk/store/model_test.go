//go:build linux

package store

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
)

// modelled is all that the model knows of a volume.
type modelled struct {
	namespace, mark      string
	trashed, neverDelete bool
	image                image.Image
}

// machine runs a store beside a map from PV names to what they should hold.
type machine struct {
	s      *Store
	model  map[string]modelled
	made   int
	images []image.Image
}

func TestRandomLivesMatchASimpleModel(t *testing.T) {
	if os.Getenv("STORE_TEST_EMULATOR") != "" {
		matchModel(t, "5") // the emulator is slow, and is there for the system calls
	} else {
		matchModel(t, "25")
	}
}

// matchModel mixes directories with sized volumes if testImage is set.
func matchModel(t *testing.T, checks string) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(t, flag.Set("rapid.seed", "1"))
		must(t, flag.Set("rapid.checks", checks))
	}
	scratch, images := t.TempDir(), slices.Compact([]image.Image{{}, testImage})
	rapid.Check(t, func(t *rapid.T) {
		root, err := os.MkdirTemp(scratch, "")
		must(t, err)
		m := &machine{model: map[string]modelled{}, images: images}
		m.open(t, root)
		defer func() {
			releaseAll(t, m.s)
			m.s.Close()
		}()
		t.Repeat(map[string]func(*rapid.T){
			"create": m.create, "write": m.write, "clone": m.clone, "trash": m.trash, "restore": m.restore,
			"reuse": m.reuse, "discard": m.discard, "": m.check,
		})
	})
}

func (m *machine) open(t *rapid.T, root string) {
	var err error
	m.s, err = Open(root, nil)
	must(t, err)
	m.s.Host = testHost
}

// survive does what an agent does: after each crash it starts again, purges, and repeats the operation.
func (m *machine) survive(t *rapid.T, operation func()) {
	for crashes := 0; crashes < 2; crashes++ {
		if !crashAt(m.s, rapid.IntRange(0, 8).Draw(t, "crash at"), func() { audited(t, m.s, operation) }) {
			return
		}
		m.s.Close()
		if len(m.images) > 1 && rapid.Bool().Draw(t, "reboot") {
			reboot(t)
		}
		m.open(t, m.s.Path)
		audited(t, m.s, func() { must(t, m.s.Purge(t.Context())) })
	}
	audited(t, m.s, operation)
}

func (m *machine) pick(t *rapid.T, fits func(modelled) bool) (string, modelled) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(m.model)), func(name string) bool {
		return !fits(m.model[name])
	})
	if len(names) == 0 {
		t.Skip("no volume fits")
	}
	name := rapid.SampledFrom(names).Draw(t, "volume")
	return name, m.model[name]
}

func anywhere(modelled) bool { return true }

func inPlace(v modelled) bool { return !v.trashed }

// next draws from so few names that they collide often.
func (m *machine) next(t *rapid.T, namespace string) (volume string, paths []string) {
	m.made++
	volume, testImage = fmt.Sprint("pv", m.made), rapid.SampledFrom(m.images).Draw(t, "image")
	first := namespace + "/" + rapid.SampledFrom([]string{"x", "y"}).Draw(t, "claim")
	return volume, []string{first, first + "_" + volume}
}

func anyNamespace(t *rapid.T) string {
	return rapid.SampledFrom([]string{"a", "b"}).Draw(t, "namespace")
}

func (m *machine) dir(t *rapid.T, volume string) string {
	record, err := m.s.Record(volume)
	must(t, err)
	return record.Path
}

func (m *machine) add(t *rapid.T, volume string, v modelled) {
	audited(t, m.s, func() { must(t, m.s.Commit(volume)) })
	m.model[volume] = v
}

func (m *machine) create(t *rapid.T) {
	namespace := anyNamespace(t)
	volume, paths := m.next(t, namespace)
	m.survive(t, func() {
		_, err := create(m.s, volume, paths...)
		must(t, err)
	})
	if rapid.IntRange(0, 3).Draw(t, "claim deleted") == 3 {
		m.survive(t, func() { must(t, m.s.RollBack(volume)) })
		return
	}
	m.add(t, volume, modelled{namespace: namespace, mark: "empty", image: testImage})
}

func (m *machine) write(t *rapid.T) {
	volume, v := m.pick(t, inPlace)
	m.made++
	v.mark = fmt.Sprint("data", m.made)
	inData(t, filepath.Join(m.s.Path, m.dir(t, volume)), v.image, func(path string) { plant(t, path, v.mark) })
	m.model[volume] = v
}

func (m *machine) clone(t *rapid.T) {
	source, v := m.pick(t, inPlace)
	volume, paths := m.next(t, v.namespace)
	m.survive(t, func() { must(t, clone(t.Context(), m.s, volume, source, paths...)) })
	m.add(t, volume, modelled{namespace: v.namespace, mark: v.mark, image: testImage})
}

func (m *machine) trash(t *rapid.T) {
	volume, v := m.pick(t, inPlace)
	path := m.dir(t, volume)
	if v.neverDelete {
		wantError(t, m.s.Trash(volume, path), ErrNeverDelete)
		return
	}
	m.survive(t, func() {
		if hasRecord(m.s, volume) {
			must(t, m.s.Trash(volume, path))
		}
	})
	v.trashed = true
	m.model[volume] = v
}

func (m *machine) restore(t *rapid.T) {
	source, v := m.pick(t, anywhere)
	namespace := anyNamespace(t)
	volume, paths := m.next(t, namespace)
	if namespace != v.namespace {
		wantError(t, restore(t, m.s, volume, source, paths...), ErrOtherNamespace)
		return
	}
	m.survive(t, func() { must(t, restore(t, m.s, volume, source, paths...)) })
	delete(m.model, source)
	v.trashed = false
	m.add(t, volume, v)
}

func (m *machine) reuse(t *rapid.T) {
	source, v := m.pick(t, func(v modelled) bool { return inPlace(v) && v.image.Size == 0 })
	volume, _ := m.next(t, v.namespace)
	path := m.dir(t, source)
	m.survive(t, func() { must(t, reuse(m.s, volume, path)) })
	delete(m.model, source)
	v.neverDelete = true
	m.add(t, volume, v)
}

// discard is also what expiry does to the trash.
func (m *machine) discard(t *rapid.T) {
	volume, v := m.pick(t, anywhere)
	if v.neverDelete {
		wantError(t, m.s.Discard(*leftover(m.s, volume)), ErrNeverDelete)
		return
	}
	m.survive(t, func() {
		if left := leftover(m.s, volume); left != nil {
			must(t, m.s.Discard(*left))
		}
		must(t, m.s.Purge(t.Context()))
	})
	delete(m.model, volume)
}

func (m *machine) check(t *rapid.T) {
	wantIndexMatchesDisk(t, m.s)
	var want []string
	for volume, v := range m.model {
		if v.trashed {
			volume = "trash/" + volume
		}
		want = append(want, volume+":"+v.mark)
	}
	slices.Sort(want)
	if got := census(t, m.s); got != strings.Join(want, " ") {
		t.Fatalf("the store has %q, and the model %q", got, want)
	}
}
