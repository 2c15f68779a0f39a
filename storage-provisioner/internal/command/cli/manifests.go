package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newManifestsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "manifests", Short: "Print or write the addon's manifests", Args: noArgs, Example: `
		# Install with kubectl.
		$0 manifests --image example.com/sp:v1 | kubectl apply -f -
		# Write the files for kops.
		$0 manifests --for kops --image my.example/sp --output-dir .`}
	flags := cmd.Flags()
	addon := addAddonFlags(flags)
	target := flags.String("for", "kubectl",
		"`tool` that will apply the manifests: "+strings.Join(manifest.Targets, ", "))
	dir := flags.String("output-dir", "", "`directory` to write the files to (default: print them)")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		f.validateAddonFlags(addon, flags, true)
		f.validateChoice("--for", target, manifest.Targets...)
		if err := f.err(); err != nil {
			return err
		}
		addon.Namespaces = protocol.AgentsIn(addon.Namespace)
		options := addon.For(*target)
		if err := options.Check(); err != nil {
			return usageError{err}
		}
		if len(options.AlsoServe) > 0 {
			cmd.PrintErrln(
				"After you apply these manifests, scale the other provisioner to zero, and set allowVolumeExpansion on its classes. With --for kubectl, the class standard is left out unless it is the --default-class.")
		}
		var documents []string
		for _, file := range manifest.Files(*target, options, protocol.Version()) {
			if *dir == "" {
				documents = append(documents, fmt.Sprintf("# %s\n%s\n", file.Name, bytes.TrimSpace(file.Data)))
				continue
			}
			path := filepath.Join(*dir, file.Name)
			if err := replaceFile(path, file.Data); err != nil {
				return fmt.Errorf("cannot write %s: %w; choose another --output-dir", file.Name, err)
			}
			cmd.Println("Wrote", text.OneLine(path))
		}
		_, err := io.WriteString(cmd.OutOrStdout(), strings.Join(documents, "---\n"))
		return err
	}
	return cmd
}

// replaceFile is atomic, because the addon manager would prune the objects that a half-written file lacks.
func replaceFile(path string, data []byte) error {
	temp := path + ".tmp"
	defer func() { _ = os.Remove(temp) }()
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(temp, data, 0o644)); err != nil {
		return err
	}
	return os.Rename(temp, path)
}
