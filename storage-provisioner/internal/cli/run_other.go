//go:build !linux

package cli

import (
	"context"
	"errors"
	"io"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

var errNotLinux = errors.New("the agent runs only on Linux; install it in the cluster with the command install, and see --help for the other commands")

func (*runOptions) runAgent(context.Context, *rest.Config, string, string) error { return errNotLinux }

func defaultRoots() []string { return []string{volume.AddonRoot} }

func checkReady(string) error { return errNotLinux }

func runRelay(context.Context, []string, io.Writer) error { return errNotLinux }
