//go:build !linux

package cli

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"
)

func runAgent(context.Context, *rest.Config, string, string) error {
	return errors.New("volumes are served only on Linux; run the image in the cluster, and see --help for what works here")
}
