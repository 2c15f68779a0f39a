package cli

import (
	"context"
	"io"

	"github.com/spf13/pflag"
)

func bindUninstall(flags *pflag.FlagSet) action {
	var target changeFlags
	target.bind(flags)
	return func(ctx context.Context, stdout io.Writer) error {
		cluster, err := target.connect(stdout)
		if err != nil {
			return err
		}
		return cluster.Uninstall(ctx)
	}
}
