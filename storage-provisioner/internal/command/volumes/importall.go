package volumes

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// importEach replaces the existing claims of each pod together. They come first, so that no pod can start on a new
// claim and an old one.
func (c *Cluster) importEach(ctx context.Context, o ImportOptions, jobs []importJob) error {
	s, err := c.readWithPods(ctx, o.namespace())
	if err != nil {
		return err
	}
	if c.DryRun && o.backup != nil {
		s.Classes = append(s.Classes, o.backup.Classes...) // an existing class comes first
	}
	o.placer, o.newNodes, o.units = s.newPlacer(), map[string]string{}, map[string][]*archive.Description{}
	var existing, fresh []importJob
	keeps := map[string]string{} // by podKey, an existing claim that keeps other contents than its archive's
	byPod := map[string][]*archive.Description{}
	for _, job := range jobs {
		d := descriptionOfFile(job.file)
		byPod[podKey(d)] = append(byPod[podKey(d)], d)
		if job.archive = d; s.ClaimsByKey[job.key()] == nil {
			fresh, o.units[unitKey(d)] = append(fresh, job), append(o.units[unitKey(d)], d)
			continue
		}
		existing = append(existing, job)
		if !o.Replace && o.backup != nil &&
			s.ClaimsByKey[job.key()].Annotations[volume.AnnImportedFrom] != o.backup.mark(d) {
			keeps[podKey(d)] = job.key()
		}
		claim, _ := s.bound(job.key())
		if node := cmp.Or(claim.node, s.ClaimsByKey[job.key()].Annotations[volume.AnnRestoreNode]); node != "" {
			o.notePlaced(d, node)
		}
	}
	// The volumes of a pod follow each other, so that nothing else takes the room that was counted for them.
	slices.SortStableFunc(fresh, func(a, b importJob) int {
		return cmp.Compare(unitKey(a.archive), unitKey(b.archive))
	})
	atOnce := volumesAtOnce
	if o.Replace && existing != nil {
		// Pods are stopped one after the other, and the new claims depend on the outcome. Each set reads the cluster
		// again, because an earlier one may have restarted its pods.
		atOnce, o.placer = 1, nil
	}
	return forEachGroup(ctx, c, atOnce, append(existing, fresh...), "imported", func(job importJob) string {
		if o.Replace && s.hasData(job.key()) {
			return s.unitOf(job.key())[0]
		}
		return "file " + job.file
	}, func(jobs []importJob) error {
		first := jobs[0]
		partners := placement.Filter(byPod[podKey(first.archive)], func(d *archive.Description) bool {
			return d.Name != first.archive.Name
		})
		switch keeper := keeps[podKey(first.archive)]; {
		case first.err != nil:
			return first.err
		case o.Partial:
		case keeper != "" && s.ClaimsByKey[first.key()] == nil:
			return fmt.Errorf(
				"claim %s would get data of another moment than claim %s has, and one pod used both; delete that claim too and import again, or add --partial",
				first.key(), keeper)
		case slices.ContainsFunc(partners, func(d *archive.Description) bool {
			return d.Moment != first.archive.Moment
		}):
			return fmt.Errorf(
				"the archives of the pod that used claim %s are of different moments; export them together, or add --partial",
				first.key())
		}
		err := c.importSet(ctx, o, jobs)
		if err != nil && !strings.Contains(err.Error(), first.key()) {
			err = fmt.Errorf("claim %s: %w", first.key(), err)
		}
		if s.ClaimsByKey[first.key()] == nil && len(partners) > 0 {
			err = withOutcome(err, "Its pod has other volumes, so do not start that pod until this one is imported.")
		}
		for _, job := range jobs {
			if s.ClaimsByKey[job.key()] != nil && o.Replace && err != nil {
				keeps[podKey(job.archive)] = job.key()
			}
		}
		return err
	})
}

// listArchives returns a job for each entry of a directory. An entry that is no archive may be the backup of a volume
// too, so it fails. Hidden files and lost+found, which systems create by themselves, are left out.
func listArchives(directory string, t Target) (jobs []importJob, err error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	files, namespaces := map[string]string{}, sets.New[string]()
	for _, entry := range entries {
		file := entry.Name()
		job := importJob{Target: t, file: filepath.Join(directory, file)}
		var namespace string
		switch job.Name, namespace = claimNamedBy(directory, file); {
		case strings.HasPrefix(file, "."), file == "lost+found":
			continue
		case job.Name == "":
			job.err = fmt.Errorf(
				"%s is not a claim's name followed by %s; import it by itself with `import CLAIM -f FILE`, or move it out of the directory, or use -A for what `export -A` wrote",
				text.Quote(file), strings.Join(archiveSuffixes, " or "))
		case files[job.Name] != "":
			return nil, fmt.Errorf("both %s and %s are archives for claim %s; move one of the files away",
				files[job.Name], file, job.Name)
		case namespace != "":
			namespaces.Insert(namespace)
		}
		jobs, files[job.Name] = append(jobs, job), file
	}
	if len(namespaces) > 1 {
		return nil, fmt.Errorf(
			"%s has the archives of several namespaces, %q; put each namespace's archives in a directory of its own",
			text.Quote(directory), sets.List(namespaces))
	} else if jobs == nil {
		return nil, fmt.Errorf("%s has no file that ends in %s",
			text.Quote(directory), strings.Join(archiveSuffixes, " or "))
	}
	return jobs, nil
}

// claimNamedBy returns the claim that `import --all` gives a file to, or "", and the namespace that the file is from.
func claimNamedBy(directory, file string) (claim, namespace string) {
	for _, suffix := range archiveSuffixes {
		if name, ok := strings.CutSuffix(file, suffix); ok {
			d := descriptionOfFile(filepath.Join(directory, file))
			if name == shortened(d.Name) {
				name = d.Name
			}
			if len(validation.IsDNS1123Subdomain(name)) == 0 {
				return name, d.Namespace
			}
		}
	}
	return "", ""
}
