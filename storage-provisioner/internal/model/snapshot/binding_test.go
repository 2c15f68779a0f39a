package snapshot

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func snapshotIn(namespace, name, content string) *VolumeSnapshot {
	s := &VolumeSnapshot{}
	s.Namespace, s.Name, s.UID = namespace, name, types.UID(name)
	if s.Spec.Source.Content = content; content == "" {
		s.Spec.Source.Claim = "db"
	}
	return s
}

func TestAContentGivesItsDataOnlyToItsOwnNamespace(t *testing.T) {
	type content = VolumeSnapshotContent
	first, data := snapshotIn("shop", "first", ""), "shop/snapcontent-first"
	second, stranger := snapshotIn("shop", "second", "snapcontent-first"),
		snapshotIn("other", "second", "snapcontent-first")
	retained := func(c *content) { c.Spec.Policy, c.Status.Handle = v1.PersistentVolumeReclaimRetain, data }
	writtenFor := func(s *VolumeSnapshot, handle string) func(*content) {
		return func(c *content) {
			*c = *s.NewContent()
			c.Spec.Source.Snapshot, c.Spec.Snapshot.UID = handle, ""
		}
	}
	for name, test := range map[string]struct {
		change        func(*content)
		asker         *VolumeSnapshot
		key           string
		binds, passes bool
	}{
		"its own snapshot": {retained, first, data, true, false},
		"a later snapshot of that name": {func(c *content) { c.Spec.Snapshot.UID = "earlier" }, first, data, false,
			false},
		"not retained":                      {func(*content) {}, second, data, false, false},
		"retained":                          {retained, second, data, false, true},
		"retained, and asked for elsewhere": {retained, stranger, data, false, false},
		"retained, and pointed elsewhere": {
			func(c *content) { retained(c); c.Spec.Snapshot = *stranger.Ref() }, stranger, "", false, false,
		},
		"written by hand":                {writtenFor(second, data), second, data, true, false},
		"written for another namespace":  {writtenFor(stranger, data), stranger, "", true, false},
		"written with an ordinary claim": {writtenFor(second, "shop/db"), second, "", true, false},
	} {
		c := first.NewContent()
		test.change(c)
		if c.DataKey() != test.key || c.Binds(test.asker) != test.binds || c.MayPassTo(test.asker) != test.passes {
			t.Errorf("%s: got %q, %v and %v", name, c.DataKey(), c.Binds(test.asker), c.MayPassTo(test.asker))
		}
	}
}
