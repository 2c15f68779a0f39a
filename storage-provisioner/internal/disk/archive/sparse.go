//go:build linux

package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"path"
	"reflect"
	"slices"
	"strconv"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// This file writes sparse files in version 1.0 of GNU's format for PAX, which Go can read and cannot write.
// It also reads those of every format without their holes.

const (
	sparsePrefix = "GNU.sparse."
	// maxHoles keeps a file's map within the 1 MiB that Go's reader accepts.
	maxHoles = 20_000
)

// sparseStandIn takes the place of sparsePrefix in a header, because Go's writer drops the records that have that
// prefix.
var sparseStandIn = rand.Text()[:len(sparsePrefix)]

// keyRenamer puts sparsePrefix back while it is on. The records of a header are written in one call.
type keyRenamer struct {
	io.Writer
	on bool
}

func (k *keyRenamer) Write(p []byte) (int, error) {
	if k.on {
		p = bytes.ReplaceAll(p, []byte(sparseStandIn), []byte(sparsePrefix))
	}
	return k.Writer.Write(p)
}

// extent is a part of a file.
type extent struct{ start, end int64 }

// extentsOf returns what lies between a file's largest holes. Any others are written as zeros.
func extentsOf(file *safefs.Entry) (extents []extent) {
	var holes []extent
	for done := int64(0); done < file.Size && file.Size > pageSize; {
		start, end := safefs.NextData(file.FD, done, file.Size)
		if start > done {
			holes = append(holes, extent{done, min(start, end)})
		}
		if done = end; done == file.Size || len(holes) == 2*maxHoles {
			slices.SortFunc(holes, func(a, b extent) int { return cmp.Compare(b.end-b.start, a.end-a.start) })
			holes = holes[:min(len(holes), maxHoles)]
		}
	}
	slices.SortFunc(holes, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	var start int64
	for _, hole := range holes {
		extents, start = append(extents, extent{start, hole.start}), hole.end
	}
	// Even an empty extent must reach the end of the file, or GNU tar makes the file too short.
	return append(extents, extent{start, file.Size})
}

// writeFileHeader writes all that comes before the data of the extents.
func (p *packer) writeFileHeader(header *tar.Header, size int64, extents []extent) error {
	if extents[0] == (extent{0, size}) {
		header.Size = size
		return p.tar.WriteHeader(header)
	}
	sparseMap := fmt.Appendln(nil, len(extents))
	for _, e := range extents {
		sparseMap = fmt.Appendf(sparseMap, "%d\n%d\n", e.start, e.end-e.start)
		header.Size += e.end - e.start
	}
	sparseMap = append(sparseMap, make([]byte, -len(sparseMap)&(blockSize-1))...)
	header.Size += int64(len(sparseMap))
	for key, value := range map[string]string{
		"major": "1", "minor": "0", "name": header.Name, "realsize": strconv.FormatInt(size, 10),
	} {
		header.PAXRecords[sparseStandIn+key] = value
	}
	// A tar that does not know the format unpacks the map and the extents under this name, and not as the real file.
	dir, name := path.Split(header.Name)
	header.Name = dir + "GNUSparseFile.0/" + name
	p.out.on = true
	err := p.tar.WriteHeader(header)
	if p.out.on = false; err == nil {
		_, err = p.tar.Write(sparseMap)
	}
	return err
}

// seekingOverHoles returns the reader of the current entry, with which io.Copy seeks over holes. tar.Reader itself
// gives them as zeros, which takes minutes for a few TiB, and it does not export this one (golang.org/issue/22735).
// If a later Go renames the field, only the speed is lost, and a test fails.
func seekingOverHoles(reader *tar.Reader) io.Reader {
	if field := reflect.ValueOf(reader).Elem().FieldByName("curr"); field.IsValid() {
		return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(io.Reader)
	}
	return reader
}
