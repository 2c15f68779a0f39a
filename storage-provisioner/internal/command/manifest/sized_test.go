package manifest

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestOnlySizedVolumesBringPrivilege(t *testing.T) {
	for _, target := range Targets {
		options := Options{Image: "a", Roots: []string{"/a", "/b"}}
		for _, word := range []string{"sized-volumes", "name: sized", "privileged: true", "Bidirectional", "/host", "path: /dev", "csistoragecapacities"} {
			if strings.Contains(string(target.Files(options, "v1.2.3")[0].Data), word) {
				t.Errorf("%s has %q without the flag", target.Name, word)
			}
		}
		options.SizedVolumes = true
		container := daemonSetIn(t, target.Files(options, "v1.2.3")[0]).Spec.Template.Spec.Containers[0]
		if !*container.SecurityContext.Privileged || !SizedIn(container.Args) || !slices.Equal(RootsIn(container.Args), options.Roots) {
			t.Errorf("%s: got %+v", target.Name, container)
		}
		for _, mount := range container.VolumeMounts {
			bidirectional := mount.MountPropagation != nil && *mount.MountPropagation == v1.MountPropagationBidirectional
			if bidirectional != slices.Contains(options.Roots, mount.MountPath) || mount.ReadOnly != (mount.MountPath == hostRoot) {
				t.Errorf("%s: got %+v", target.Name, mount)
			}
		}
	}
}

func TestSizedIn(t *testing.T) {
	for args, want := range map[string]bool{
		"--root=/sized-volumes":                 false,
		"--sized-volumes --root /a":             true,
		"--sized-volumes=true":                  true,
		"--sized-volumes --sized-volumes=false": false,
	} {
		if SizedIn(strings.Fields(args)) != want {
			t.Errorf("%s: want %t", args, want)
		}
	}
}

func TestRootsThatCollideWithTheNodesMounts(t *testing.T) {
	for root, collides := range map[string]bool{"/host": true, "/host/data": true, "/dev/shm": true, "/hostpath": false, "/mnt/host": false} {
		options := Options{Roots: []string{"/a", root}}
		if err := options.Check(); err != nil {
			t.Errorf("%s without the flag: %v", root, err)
		}
		if options.SizedVolumes = true; (options.Check() != nil) != collides {
			t.Errorf("%s: got %v", root, options.Check())
		}
	}
}
