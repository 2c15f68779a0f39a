//go:build linux

package release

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

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestImageRunsAsTheStockPod(t *testing.T) {
	f := NewFixture(t)
	rootfs, hostTmp := f.Scratch+"/rootfs", f.Scratch+"/tmp"
	for _, dir := range []string{rootfs + "/tmp", rootfs + SecretsPath, hostTmp} {
		f.Must(os.MkdirAll(dir, 0o755))
	}
	f.Must(os.WriteFile(rootfs+"/storage-provisioner", programIn(f, f.Image()), 0o755))
	container := StockPod.Spec.Containers[0]

	f.Root = "/tmp/hostpath-provisioner"
	f.Mounted = rootfs // never the machine's own /tmp, even if the sandbox fails
	f.Spawn(slices.Concat([]string{
		"--unshare-user", "--uid", "0", "--gid", "0", "--ro-bind", rootfs, "/", "--bind", hostTmp, "/tmp", "--ro-bind",
		f.SecretsOf(StockPod), SecretsPath, "--chdir", "/",
	}, container.Command, container.Args), f.EnvironmentOf(StockPod), true).AwaitServing()

	volume := f.Filled("data")
	f.WantPinned(volume, Home)
	if want := "/tmp/hostpath-provisioner/" + f.NS + "/" +
		FolderOf(f.Latest(NewClaim("data"))); DirOf(volume) != want || !f.Exists(want+"/data") {
		t.Fatalf("got %s, want %s", DirOf(volume), want)
	}
}

func TestImageIsLabelledAndReproducible(t *testing.T) {
	f := NewFixture(t)
	config, err := f.Image().ConfigFile()
	f.Must(err)
	label := func(key string) string { return config.Config.Labels["org.opencontainers.image."+key] }
	version, err := exec.Command(RealBuild, "version").Output()
	f.Must(err)
	if config.OS != "linux" || config.Architecture != runtime.GOARCH || config.Config.User != "0:0" ||
		label("licenses") != "Apache-2.0" || !strings.Contains(string(version), " "+label("version")+" ") {
		t.Errorf("got %+v for %s", config, version)
	}
	f.WantText(label("source"), "https://github.com/"+os.Getenv("REPOSITORY"))
	if !slices.Equal(config.Config.Env, ImageEnvironment) {
		t.Errorf("the image sets %q, but the tests run agents with %q", config.Config.Env, ImageEnvironment)
	}
	build, err := buildinfo.ReadFile(RealBuild)
	f.Must(err)
	if strings.Contains(build.String(), "go-containerregistry") {
		t.Error("the image builder is linked into the binary")
	}
	if strings.Contains(build.String(), "go.uber.org/zap") {
		t.Error("zap is linked into the binary")
	}

	// The same sources in another place must give the same bytes.
	checkout := copyOfSources(f)
	in(f, checkout, nil, "make", "image", "VERSION="+label("version"), "COMMIT="+label("revision"),
		fmt.Sprint("SOURCE_DATE_EPOCH=", config.Created.Unix()))
	if !bytes.Equal(f.Read(ImageTar), f.Read(checkout+"/out/image.tar")) {
		t.Error("a second build differs")
	}
}
