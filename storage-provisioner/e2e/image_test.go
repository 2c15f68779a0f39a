//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	imagev1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// image loads the archive by the name that the stock pod asks for.
func (f *fixture) image() imagev1.Image {
	tag, err := name.NewTag(stockPod.Spec.Containers[0].Image)
	f.must(err)
	image, err := tarball.ImageFromPath(imageTar, &tag)
	f.must(err)
	f.must(validate.Image(image))
	return image
}

// unpack writes the image's one file under rootfs.
func (f *fixture) unpack(rootfs string) {
	files := mutate.Extract(f.image())
	defer func() { f.must(files.Close()) }()
	archive := tar.NewReader(files)
	header, err := archive.Next()
	f.must(err)
	data, err := io.ReadAll(archive)
	f.must(err)
	if next, err := archive.Next(); header.Name != "storage-provisioner" || !errors.Is(err, io.EOF) {
		f.Fatalf("the image holds %v and %v", header, next)
	}
	f.must(os.MkdirAll(rootfs, 0o755))
	f.must(os.WriteFile(filepath.Join(rootfs, header.Name), data, header.FileInfo().Mode()))
}

func TestImageRunsAsTheStockPod(t *testing.T) {
	f := newFixture(t)
	rootfs, hostTmp := f.scratch+"/rootfs", f.scratch+"/tmp"
	f.unpack(rootfs)
	for _, dir := range []string{rootfs + "/tmp", rootfs + secretsPath, hostTmp} {
		f.must(os.MkdirAll(dir, 0o755))
	}
	container := stockPod.Spec.Containers[0]

	f.root = "/tmp/hostpath-provisioner"
	f.mounted = rootfs // never the machine's own /tmp, even if the sandbox fails
	f.spawn(slices.Concat([]string{
		"--unshare-user", "--uid", "0", "--gid", "0", "--ro-bind", rootfs, "/", "--bind", hostTmp, "/tmp", "--ro-bind", f.secretsOf(stockPod), secretsPath, "--chdir", "/",
	}, container.Command, container.Args), f.environmentOf(stockPod), true).awaitServing()

	volume := f.filled("data")
	f.wantPinned(volume, home)
	if want := "/tmp/hostpath-provisioner/" + f.ns + "/data"; dirOf(volume) != want || !f.exists(want+"/data") {
		t.Fatalf("got %s, want %s", dirOf(volume), want)
	}
}

func TestImageIsLabelledAndReproducible(t *testing.T) {
	f := newFixture(t)
	config, err := f.image().ConfigFile()
	f.must(err)
	label := func(key string) string { return config.Config.Labels["org.opencontainers.image."+key] }
	version, err := exec.Command(binary, "version").Output()
	f.must(err)
	if config.OS != "linux" || config.Architecture != runtime.GOARCH || config.Config.User != "0:0" ||
		label("licenses") != "Apache-2.0" || !strings.Contains(string(version), " "+label("version")+" ") {
		t.Errorf("got %+v for %s", config, version)
	}
	build, err := buildinfo.ReadFile(binary)
	f.must(err)
	if strings.Contains(build.String(), "go-containerregistry") {
		t.Error("the image builder is linked into the binary")
	}

	// The same sources in another place must give the same bytes.
	checkout := filepath.Join(f.scratch, "checkout")
	f.must(os.Mkdir(checkout, 0o755))
	f.must(exec.Command("sh", "-c", `cd "$0" && cp -r Makefile go.mod go.sum addons images scripts storage-provisioner "$1"`, top, checkout).Run())
	if out, err := exec.Command("make", "-C", checkout, "image", "VERSION="+label("version"), "COMMIT="+label("revision"),
		fmt.Sprint("SOURCE_DATE_EPOCH=", config.Created.Unix())).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	first, err := os.ReadFile(imageTar)
	f.must(err)
	if second, err := os.ReadFile(filepath.Join(checkout, "out/image.tar")); err != nil || !bytes.Equal(first, second) {
		t.Errorf("a second build differs (%v)", err)
	}
}
