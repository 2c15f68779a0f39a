package cli

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/component-base/version"
)

func bindVersion(*pflag.FlagSet) action {
	return func(_ context.Context, stdout io.Writer) error {
		info := version.Get()
		_, err := fmt.Fprintf(stdout, "%s %s (%s, %s)\n", program, release(), info.GoVersion, info.Platform)
		return err
	}
}

// release prefers the version that make links in. A binary from `go install` has only its module's.
func release() string {
	linked := version.Get().GitVersion
	if !strings.HasPrefix(linked, "v0.0.0-master") {
		return linked
	}
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		return build.Main.Version
	}
	return "v0.0.0-dev"
}
