//go:build !linux

package cli

import (
	"context"
	"errors"
	"io"

	"k8s.io/client-go/rest"
)

var errNotLinux = errors.New("volumes are served only on Linux; run the image in the cluster, and see --help for what works here")

func (*runOptions) runAgent(context.Context, *rest.Config, string) error { return errNotLinux }

func checkReady(string) error { return errNotLinux }

func runRelay(context.Context, []string, io.Writer) error { return errNotLinux }
