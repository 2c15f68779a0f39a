package volumes

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
)

// described returns the start of an archive of ours, whose description has these fields.
func described(t *testing.T, fields string) string {
	var out bytes.Buffer
	records := map[string]string{"comment": `storage-provisioner {"version":1,` + fields + "}"}
	writer := tar.NewWriter(&out)
	err := writer.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: records})
	if err = errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func directoryWith(t *testing.T, files map[string]string) string {
	directory := t.TempDir()
	for name, contents := range files {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return directory
}

func TestOnlyAnArchiveOfTheSameClaimIsReplaced(t *testing.T) {
	directory := directoryWith(t, map[string]string{
		"same":      described(t, `"namespace":"shop","name":"db","uid":"1"`),
		"recreated": described(t, `"namespace":"shop","name":"db","uid":"2"`),
		"no-uid":    described(t, `"namespace":"shop","name":"db"`),
		"text":      "notes",
		"empty":     "",
	})
	for _, test := range []struct{ file, uid, want string }{
		{"same", "1", "<nil>"},
		{"empty", "1", "<nil>"},
		{"missing", "1", "<nil>"},
		{"recreated", "1", "another claim"},
		{"no-uid", "1", "--overwrite"},
		{"no-uid", "", "--overwrite"},
		{"text", "1", "--overwrite"},
	} {
		exported := &archive.Description{Namespace: "shop", Name: "db", UID: test.uid}
		got := fmt.Sprint(checkSameClaim(filepath.Join(directory, test.file), exported))
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestTheEndOfAFailedExportIsNeverWritten(t *testing.T) {
	for _, size := range []int{archiveEnd, copyBuffer, copyBuffer + archiveEnd, 2*copyBuffer + archiveEnd + 1} {
		whole := strings.Repeat("1234567", size)[:size]
		var good, failed bytes.Buffer
		if err := copyWhole(&good, strings.NewReader(whole)); err != nil || good.String() != whole {
			t.Errorf("got %d of %d bytes, and %v", good.Len(), size, err)
		}
		err := copyWhole(&failed, io.MultiReader(strings.NewReader(whole), iotest.ErrReader(os.ErrClosed)))
		if !errors.Is(err, os.ErrClosed) || failed.Len() > size-archiveEnd {
			t.Errorf("after a failure, got %d of %d bytes, and %v", failed.Len(), size, err)
		}
	}
}

func TestABackupIsOfOneNamespace(t *testing.T) {
	shop, blog := described(t, `"namespace":"shop"`), described(t, `"namespace":"blog"`)
	for want, files := range map[string]map[string]string{
		`namespaces, ["blog" "shop"]`: {"a.tar": shop, "b.tgz": blog},
		"both a.tar and a.tgz":        {"a.tar": shop, "a.tgz": shop},
		"has no file":                 {".export-1.partial": shop},
		"map[C.tar: a.tar:a b.tar.gz:b d.tar.xz: seed.tar:seed] <nil>": {
			"a.tar": shop, "b.tar.gz": shop, "seed.tar": "foreign", "C.tar": shop, "d.tar.xz": "", "._a.tar": "",
		},
	} {
		if got := fmt.Sprintln(claimsByFile(directoryWith(t, files))); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEveryClaimHasAFileThatGivesItsNameBack(t *testing.T) {
	long, files, want := strings.Repeat("a", 248), map[string]string{}, map[string]string{}
	for _, claim := range []string{long, long + "b", long + "bcdef", long + "bcdeg"} {
		want[fileNameFor(claim, gzipSuffix)] = claim
		files[fileNameFor(claim, gzipSuffix)] = described(t, `"name":"`+claim+`"`)
	}
	fits := strings.Repeat("b", len(long)) // with the shorter suffix only
	want[shortened(fits)+zstdSuffix], files[fileNameFor(fits, zstdSuffix)] = fits, described(t, `"name":"`+fits+`"`)
	// A file that the user has renamed is for the claim of that name.
	want["renamed.tar"], files["renamed.tar"] = "renamed", files[fileNameFor(long+"b", gzipSuffix)]
	got, err := claimsByFile(directoryWith(t, files))
	if err != nil || !maps.Equal(got, want) || fileNameFor(long, gzipSuffix) != long+".tar.gz" {
		t.Fatalf("got %v and %v", got, err)
	}
}

// claimsByFile has "" for a file that cannot be imported.
func claimsByFile(directory string) (map[string]string, error) {
	jobs, err := listArchives(directory, Target{})
	claims := map[string]string{}
	for _, job := range jobs {
		if claims[filepath.Base(job.file)] = ""; job.err == nil {
			claims[filepath.Base(job.file)] = job.Name
		}
	}
	return claims, err
}
