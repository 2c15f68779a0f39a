//go:build linux

package e2e

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	imagev1 "github.com/google/go-containerregistry/pkg/v1"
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

func TestImageRunsAsTheStockPod(t *testing.T) {
	f := newFixture(t)
	rootfs, hostTmp := f.scratch+"/rootfs", f.scratch+"/tmp"
	for _, dir := range []string{rootfs + "/tmp", rootfs + secretsPath, hostTmp} {
		f.must(os.MkdirAll(dir, 0o755))
	}
	f.must(os.WriteFile(rootfs+"/storage-provisioner", f.programIn(f.image()), 0o755))
	container := stockPod.Spec.Containers[0]

	f.root = "/tmp/hostpath-provisioner"
	f.mounted = rootfs // never the machine's own /tmp, even if the sandbox fails
	f.spawn(slices.Concat([]string{
		"--unshare-user", "--uid", "0", "--gid", "0", "--ro-bind", rootfs, "/", "--bind", hostTmp, "/tmp", "--ro-bind", f.secretsOf(stockPod), secretsPath, "--chdir", "/",
	}, container.Command, container.Args), f.environmentOf(stockPod), true).awaitServing()

	volume := f.filled("data")
	f.wantPinned(volume, home)
	if want := "/tmp/hostpath-provisioner/" + f.ns + "/" + folderOf(f.latest(newClaim("data"))); dirOf(volume) != want || !f.exists(want+"/data") {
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
	checkout := f.copyOfSources()
	f.in(checkout, nil, "make", "image", "VERSION="+label("version"), "COMMIT="+label("revision"), fmt.Sprint("SOURCE_DATE_EPOCH=", config.Created.Unix()))
	if !bytes.Equal(f.read(imageTar), f.read(checkout+"/out/image.tar")) {
		t.Error("a second build differs")
	}
}
