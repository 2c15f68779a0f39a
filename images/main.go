// Command images packs binaries into a container image, with no Docker. The same inputs give the same bytes.
//
//	images [flags] save FILE BINARY      one architecture, as `docker save` writes it
//	images [flags] layout FILE BINARY... all architectures, as an OCI layout in a tar file
//	images [flags] push BINARY...        the same, to the registry that -tag names
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

func main() {
	tag := flag.String("tag", "", "the image's name")
	version := flag.String("version", "", "the version label")
	revision := flag.String("revision", "", "the commit label")
	created := flag.Int64("created", 0, "the time of everything in the image, in Unix seconds")
	flag.Parse()

	if err := run(*tag, release{*version, *revision, time.Unix(*created, 0).UTC()}, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

func run(typed string, r release, args []string) error {
	tag, err := name.NewTag(typed)
	if err != nil {
		return fmt.Errorf("%q is not an image name such as registry.example.com/storage-provisioner:v1: %w", typed, err)
	}
	switch {
	case len(args) == 3 && args[0] == "save":
		return save(args[1], tag, args[2], r)
	case len(args) >= 3 && args[0] == "layout":
		return saveLayout(args[1], tag, args[2:], r)
	case len(args) >= 2 && args[0] == "push":
		return push(tag, args[1:], r)
	}
	return errors.New("run this with `make image`, `make release` or `make push`")
}
