package protocol

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestEncodeKeepsTheLargestWithinItsLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		all := Inventory{
			Node: "n", Disks: []Disk{{Root: "/data"}}, Volumes: map[string]Usage{"lost": {Problem: Missing}},
		}
		for i := range random.IntN(200) {
			all.Volumes[fmt.Sprint("pv-", i)] = Usage{Bytes: random.Int64N(1 << 40), Inodes: 1}
		}
		limit := 300 + random.IntN(8000)
		encoded := all.EncodeWithin(limit)
		got, err := DecodeInventory(encoded)
		if err != nil || len(encoded) > limit || len(got.Volumes)+got.Omitted != len(all.Volumes) ||
			got.Omitted > 0 && len(encoded) < limit-60 || got.Volumes["lost"].Known() {
			t.Fatalf("within %d, %d volumes gave %s (%v)", limit, len(all.Volumes), encoded, err)
		}
		for name, left := range all.Volumes {
			for _, kept := range got.Volumes {
				if _, ok := got.Volumes[name]; !ok && kept.Known() && left.Bytes > kept.Bytes {
					t.Fatalf("%v was left out for %v", left, kept)
				}
			}
		}
	}
}

func TestDecodeSaysWhyItCannot(t *testing.T) {
	for encoded, want := range map[string]string{
		"": "has not published its list", "{": "has not published its list",
		`{"version":4,"disks":7}`: "upgrade this command",
	} {
		if _, err := DecodeInventory(encoded); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", encoded, err, want)
		}
	}
}

func TestLikeIgnoresOnlyNoise(t *testing.T) {
	disk := func(free int64) Disk { return Disk{Size: 10000, Used: 10000 - free, Free: free} }
	// The last is a small step, but the disk is then nearly full.
	for free, want := range map[int64]bool{1050: true, 1140: true, 1200: false, 1000: false} {
		if got := disk(free).Like(disk(1050)); got != want {
			t.Errorf("with %d free: got %v", free, got)
		}
	}
	for usage, want := range map[Usage]bool{
		{Bytes: 1000}: true, {Bytes: 1009}: true, {Bytes: 1020}: false, {Bytes: 1000, Problem: Partial}: false,
	} {
		if got := usage.Like(Usage{Bytes: 1000}); got != want {
			t.Errorf("%+v: got %v", usage, got)
		}
	}
}

func TestDiskGoesByWhatIsScarcer(t *testing.T) {
	for disk, want := range map[Disk]string{
		{}:                                     "false true 0 of its 0 is free",
		{Size: 100, Used: 87, Free: 13}:        "false false 13 of its 100 is free",
		{Size: 2048, Used: 950, Free: 50}:      "true false 50 of its 2.0Ki is free",
		{Free: 9, Inodes: 1000, FreeInodes: 7}: "true false 7 of its 1000 inodes are free",
	} {
		if got := fmt.Sprint(disk.NearlyFull(), disk.HasRecovered(), " ", disk.Left()); got != want {
			t.Errorf("%+v: got %q, want %q", disk, got, want)
		}
	}
}

func TestLeftoversThatDoNotFitMakeTheListIncompleteAndOrphansStay(t *testing.T) {
	i := Inventory{Volumes: map[string]Usage{"live": {Bytes: 1}}}
	for n := range 1000 {
		i.Leftovers = append(i.Leftovers, Leftover{Volume: fmt.Sprint("trash-", n), Deleted: time.Unix(int64(n), 0)})
	}
	i.Leftovers = append(i.Leftovers, Leftover{Volume: "orphan"})
	encoded := i.EncodeWithin(2000)
	got, err := DecodeInventory(encoded)
	if err != nil || len(encoded) > 2000 || len(got.Volumes) != 1 || !got.Incomplete ||
		got.Leftovers[0].Volume != "orphan" || got.Leftovers[1].Volume != "trash-999" {
		t.Fatalf("got %s, %v", encoded, err)
	}
}

func TestListOfAnEarlierReleaseIsRead(t *testing.T) {
	got, err := DecodeInventory(`{"version":2,"volumes":{"pv":{"bytes":7}},"incomplete":true}`)
	if err != nil || got.Volumes["pv"].Bytes != 7 || !got.Incomplete {
		t.Errorf("got %+v, %v", got, err)
	}
}
