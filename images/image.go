package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const program = "storage-provisioner"

type release struct {
	version, revision, source string
	created                   time.Time
}

func newImage(binaryPath string, r release) (v1.Image, error) {
	binary, err := os.ReadFile(binaryPath)
	if err != nil {
		return nil, err
	}
	platform, err := platformOf(binary)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", binaryPath, err)
	}
	layer, err := newLayer(binary, r.created)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		Variant:      platform.Variant,
		Created:      v1.Time{Time: r.created},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + program},
			// The agent mostly waits, so its memory matters more than its processor time.
			Env:  []string{"GOGC=33"},
			User: "0:0",
			Labels: map[string]string{
				"org.opencontainers.image.title":       program,
				"org.opencontainers.image.description": "The default storage for small Kubernetes clusters",
				"org.opencontainers.image.source":      r.source,
				"org.opencontainers.image.licenses":    "Apache-2.0",
				"org.opencontainers.image.version":     r.version,
				"org.opencontainers.image.revision":    r.revision,
				"org.opencontainers.image.created":     r.created.Format(time.RFC3339),
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image,
		mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: r.created}, CreatedBy: "make image"}})
}

func newIndex(binaries []string, r release) (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, binary := range binaries {
		image, err := newImage(binary, r)
		if err != nil {
			return nil, err
		}
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		images = append(images,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

// platformOf asks the binary, so that the image cannot claim a platform that it does not run on.
func platformOf(binary []byte) (v1.Platform, error) {
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return v1.Platform{}, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["GOOS"] != "linux" || settings["CGO_ENABLED"] != "0" {
		return v1.Platform{}, errors.New("not a static Linux binary; build it with GOOS=linux CGO_ENABLED=0")
	}
	platform := v1.Platform{OS: "linux", Architecture: settings["GOARCH"]}
	if arm := settings["GOARM"]; arm != "" {
		platform.Variant = "v" + arm[:1]
	}
	return platform, nil
}

func newLayer(binary []byte, created time.Time) (v1.Layer, error) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	if err := errors.Join(addFile(archive, program, 0o755, binary, created), archive.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.BestCompression),
		tarball.WithCompressedCaching, tarball.WithMediaType(types.OCILayer))
}
