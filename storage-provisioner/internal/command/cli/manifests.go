package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func newManifestsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "manifests", Short: "Print or write the addon's manifests", Args: noArgs, Example: `
		# Install with kubectl.
		$0 manifests --image localhost/storage-provisioner:dev | kubectl apply -f -
		# Write the files for kops.
		$0 manifests --for kops --image registry.example.com/sp:v1 --output-dir addon`}
	flags := cmd.Flags()
	var addon addonFlags
	names := targetNames()
	addon.addTo(flags, addonDefaults{
		image: "required", namespace: "kube-system", root: volume.AddonRoot + "; for minikube, " + volume.MinikubeRoot, retention: "1h", sized: "off", others: "none",
	})
	name := flags.String("for", names[0], "`tool` that will apply the manifests: "+strings.Join(names, ", "))
	flags.StringVar(&addon.defaultClass, "default-class", install.Auto, "auto, standard, local, sized, shared or none; auto keeps an existing default class, or else is local, and standard for minikube")
	dir := flags.String("output-dir", "", "`directory` to write the files to (default: print them)")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		addon.validate(&f, true)
		f.validateChoice("--for", name, names...)
		options := manifest.Options{
			Image: addon.image, Namespaces: protocol.AgentsIn(addon.namespace), Roots: addon.roots, DefaultClass: addon.defaultClass,
			Listen: addon.listen, TrashRetention: addon.retention.text, SizedVolumes: addon.sized, Setup: addon.setup.Setup,
		}
		if err := f.err(); err != nil {
			return err
		}
		target := manifest.Targets[slices.Index(names, *name)]
		if len(options.Roots) == 0 {
			options.Roots = []string{target.Root}
		}
		if err := options.Check(); err != nil {
			return usageError{err}
		}
		if options.DefaultWish = volume.WishAlways; options.DefaultClass == install.Auto {
			options.DefaultClass, options.DefaultWish = target.DefaultClass, volume.WishIfNone
		}
		if len(options.Setup.AlsoServe) > 0 {
			_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "After you apply these manifests, scale the other provisioner to zero, and set allowVolumeExpansion on its classes. With --for kubectl, the class standard is left out unless it is the --default-class.")
		}
		files := target.Files(options, protocol.Version())
		if *dir == "" {
			return printFiles(cmd.OutOrStdout(), files)
		}
		return writeFiles(cmd.OutOrStdout(), *dir, files)
	}
	return cmd
}

func targetNames() (names []string) {
	for _, target := range manifest.Targets {
		names = append(names, target.Name)
	}
	return names
}

func printFiles(stdout io.Writer, files []manifest.File) error {
	var documents []string
	for _, file := range files {
		documents = append(documents, fmt.Sprintf("# %s\n%s\n", file.Name, bytes.TrimSpace(file.Data)))
	}
	_, err := io.WriteString(stdout, strings.Join(documents, "---\n"))
	return err
}

// writeFiles replaces each file atomically, because the addon manager would prune the objects that a half-written file
// lacks.
func writeFiles(stdout io.Writer, dir string, files []manifest.File) error {
	for _, file := range files {
		path := filepath.Join(dir, file.Name)
		temp := path + ".tmp"
		err := os.MkdirAll(dir, 0o755)
		if err == nil {
			err = os.WriteFile(temp, file.Data, 0o644)
		}
		if err == nil {
			err = os.Rename(temp, path)
		}
		if err != nil {
			_ = os.Remove(temp)
			return fmt.Errorf("cannot write %s: %w; choose another --output-dir", file.Name, err)
		}
		_, _ = fmt.Fprintln(stdout, "Wrote", text.OneLine(path))
	}
	return nil
}
