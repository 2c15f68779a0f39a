package cli

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/component-base/version"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: noArgs}
	cmd.RunE = func(*cobra.Command, []string) error {
		info := version.Get()
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s)\n", program, releaseVersion(), info.GoVersion, info.Platform)
		return err
	}
	return cmd
}

// releaseVersion prefers the version that make passes to the linker. A binary from `go install` has only its module's
// version.
func releaseVersion() string {
	linked := version.Get().GitVersion
	if !strings.HasPrefix(linked, "v0.0.0-master") {
		return linked
	}
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		return build.Main.Version
	}
	return "v0.0.0-dev"
}
