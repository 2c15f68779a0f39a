//go:build linux

package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

var plantedFiles = []string{"data", "sub/deep/file", "sub/other"}

// markOffset is where a raw block volume has its mark, after a hole.
const markOffset = 64 << 10

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err != nil || info.IsDir()
}

// plant writes a small tree in which every file holds mark. In a raw image it writes only the mark.
func plant(t failer, dir, mark string) {
	t.Helper()
	if !isDirectory(dir) {
		writeAt(t, dir, markOffset, mark)
		return
	}
	for _, file := range plantedFiles {
		write(t, filepath.Join(dir, file), mark)
	}
}

// markOf returns what plant was given, or "empty". It fails on a tree that is partial or mixed.
func markOf(t failer, dir string) string {
	t.Helper()
	if !isDirectory(dir) {
		data, err := os.ReadFile(dir)
		must(t, err)
		return cmp.Or(strings.Trim(string(data), "\x00"), "empty")
	}
	entries, err := os.ReadDir(dir)
	if must(t, err); len(entries) == 0 {
		return "empty"
	}
	mark, err := os.ReadFile(filepath.Join(dir, plantedFiles[0]))
	must(t, err)
	for _, file := range plantedFiles {
		wantFile(t, filepath.Join(dir, file), string(mark))
	}
	return string(mark)
}

// census purges what was discarded, and returns "place:mark" for all the data that the store lists. A place
// is a PV's name, that after "trash/", or the path of a directory with no record. It fails if
// anything else is on the disk, or a volume is outside its namespace.
func census(t failer, s *Store) string {
	t.Helper()
	must(t, s.Purge(context.Background()))
	must(t, errors.Join(s.Problems...))
	var all []Leftover
	for _, name := range s.Names() {
		all = append(all, s.Leftovers(name)...)
	}
	var places []string
	accounted := []string{
		metaFolder + "/" + identityFile, metaFolder + "/" + pendingFolder + "/.",
		metaFolder + "/" + volumesFolder + "/.", metaFolder + "/" + trashFolder + "/.",
	}
	for _, file := range reserveFiles {
		accounted = append(accounted, metaFolder+"/"+file)
	}
	for _, left := range all {
		must(t, left.Err)
		place, dir := left.Volume, left.Path
		switch {
		case !strings.HasPrefix(left.Path, left.Claim.Namespace+"/") && left.Item == "":
			t.Fatalf("%+v is outside its namespace", left)
		case left.Item != "":
			place, dir = "trash/"+place, path.Join(metaFolder, trashFolder, left.Item)
			accounted = append(accounted, dir+recordSuffix)
		case left.Unrecorded:
			place = dir
		default:
			accounted = append(accounted, path.Join(metaFolder, volumesFolder, left.Volume+recordSuffix))
		}
		inData(t, filepath.Join(s.Path, dir), left.Image, func(path string) {
			places = append(places, place+":"+markOf(t, path))
		})
		accounted = append(accounted, dir)
	}
	must(t, fs.WalkDir(os.DirFS(s.Path), ".", func(found string, _ fs.DirEntry, err error) error {
		if found != "." && !slices.ContainsFunc(accounted, func(known string) bool {
			return strings.HasPrefix(known+"/", found+"/") || strings.HasPrefix(found, known+"/")
		}) {
			t.Fatalf("%s has leaked, beside %q", found, places)
		}
		return err
	}))
	slices.Sort(places)
	return strings.Join(places, " ")
}
