//go:build linux

package store

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

const version1Record = `{"version":1,"kind":"directory","volume":"pvc-1","path":"shop/db","created":"2026-12-25T09:00:00Z",` +
	`"claim":{"namespace":"shop","name":"db","uid":"1","class":"standard","size":"1Gi","accessModes":["ReadWriteOnce"],` +
	`"labels":{"app":"db"},"annotations":{"note":"x"}}}`

func TestVersion1RecordReadsWhole(t *testing.T) {
	got, err := parseRecord([]byte(version1Record), "pvc-1")
	must(t, err)
	want := Record{Version: 1, Kind: "directory", Volume: "pvc-1", Path: "shop/db", Created: time.Date(2026, 12, 25, 9, 0, 0, 0, time.UTC), Claim: Claim{
		Namespace: "shop", Name: "db", UID: "1", Class: "standard", Size: "1Gi", AccessModes: []string{"ReadWriteOnce"},
		Labels: map[string]string{"app": "db"}, Annotations: map[string]string{"note": "x"},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestUnreadableRecordKeepsItsDataAndStopsNothingElse(t *testing.T) {
	for text, want := range map[string]error{
		`{"version":2,"path":"shop/db","claim":7}`:                                                        ErrNewerFormat,
		`{"version":1,"kind":"image","volume":"pvc-1","path":"shop/db","claim":{"namespace":"shop"}}`:     ErrNewerFormat,
		`{"version":1,"kind":"directory","volume":"pvc-2","path":"shop/db","claim":{"namespace":"shop"}}`: ErrDamaged,
		`{"version":1,"kind":"directory","volume":"pvc-1","path":"../db","claim":{"namespace":".."}}`:     ErrDamaged,
		version1Record[:60]: ErrDamaged,
		"":                  ErrDamaged,
	} {
		for _, folder := range []string{pendingFolder, volumesFolder} {
			s, root := fresh(t)
			file := filepath.Join(root, metaFolder, folder, "pvc-1.json")
			write(t, file, text)
			write(t, filepath.Join(root, "shop/db/data"), "x")
			s = reopen(t, s)
			if len(s.Problems()) != 1 {
				t.Fatalf("%q: problems: %v", text, s.Problems())
			}
			wantError(t, s.Problems()[0], want)
			wantError(t, s.Trash("pvc-1", "shop/db"), want)
			_, err := create(s, "pvc-1", "shop/db")
			wantError(t, err, want)
			if folder == pendingFolder {
				wantError(t, s.Undo("pvc-1"), want)
				wantError(t, s.Commit("pvc-1"), want)
			}
			filled(t, s, "pvc-3", "shop/other")
			wantFile(t, file, text)
			wantFile(t, filepath.Join(root, "shop/db/data"), "x")
		}
	}
}

func TestNewerRecordProtectsItsPathFromOtherPVs(t *testing.T) {
	s, root := fresh(t)
	write(t, filepath.Join(root, metaFolder, volumesFolder, "pv.json"), `{"version":2,"path":"ns/a"}`)
	wantError(t, reopen(t, s).TrashUnrecorded("ns/a"), ErrShared)
}

func TestRepairedRecordWorksWithoutARestart(t *testing.T) {
	s, root := fresh(t)
	file := filepath.Join(root, metaFolder, volumesFolder, "pvc-1.json")
	write(t, file, "")
	must(t, os.MkdirAll(filepath.Join(root, "shop/db"), 0o755))
	s = reopen(t, s)
	write(t, file, version1Record)
	must(t, s.Trash("pvc-1", "shop/db"))
	must(t, s.Purge(t.Context()))
	wantTree(t, root)
}

func TestRecordRemovedByHandFreesItsPath(t *testing.T) {
	for name, notice := range map[string]func(*Store){
		"trash":  func(s *Store) { wantError(t, s.Trash("pv", "ns/a"), ErrNoRecord) },
		"undo":   func(s *Store) { must(t, s.Undo("pv")) },
		"commit": func(s *Store) { must(t, s.Commit("pv")) },
		"create": func(*Store) {},
	} {
		s, root := fresh(t)
		_, err := create(s, "pv", "ns/a")
		must(t, err)
		must(t, os.Remove(filepath.Join(root, metaFolder, pendingFolder, "pv.json")))
		must(t, os.Remove(filepath.Join(root, "ns/a")))
		if notice(s); s.Has("pv") != (name == "create") {
			t.Errorf("%s: the record is still indexed", name)
		}
		filled(t, s, "pv", "ns/a")
	}
}
