// Command images packs the binary into a container image, with no Docker and no registry.
// The same inputs give the same bytes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	binary := flag.String("binary", "", "the Linux binary to pack")
	out := flag.String("out", "", "the archive to write")
	tag := flag.String("tag", "", "the image's name")
	version := flag.String("version", "", "the version label")
	revision := flag.String("revision", "", "the commit label")
	created := flag.Int64("created", 0, "the time of everything in the image, in Unix seconds")
	flag.Parse()
	if err := write(*binary, *out, *tag, release{*version, *revision, time.Unix(*created, 0).UTC()}); err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

// write uses the format of `docker save`, which minikube, kind, Docker and containerd all load.
func write(binary, out, tag string, r release) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return fmt.Errorf("%q is not an image name such as localhost/storage-provisioner:dev: %w", tag, err)
	}
	image, err := newImage(binary, r)
	if err != nil {
		return err
	}
	if err := tarball.WriteToFile(out+".tmp", reference, image); err != nil {
		return errors.Join(err, os.RemoveAll(out+".tmp"))
	}
	return os.Rename(out+".tmp", out)
}
