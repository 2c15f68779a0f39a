package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// ExportOptions says what to export, and which safeguards the user has waived.
type ExportOptions struct {
	Set
	Live, Overwrite bool
}

// Export writes the archive of one claim, PV or leftover to a file, or with StandardStream to stdout.
func (c *Cluster) Export(ctx context.Context, o ExportOptions, file string, stdout io.Writer) error {
	w, keys, err := c.readSet(ctx, o.Set)
	if err != nil {
		return err
	} else if len(keys) > 1 {
		return fmt.Errorf("each of the %s needs an archive, so give -f a directory, with / at its end",
			describeClaims(keys))
	}
	t := o.Targets[0]
	t.Name = path.Base(keys[0])
	return c.export(ctx, w, o, []*archiveJob{{Target: t, file: file, stdout: stdout}})
}

// ExportAll writes an archive of each claim of a set to a directory.
// It fails if it leaves out a claim that has data, also if that claim is another provisioner's.
func (c *Cluster) ExportAll(ctx context.Context, o ExportOptions, directory string) error {
	w, keys, err := c.readSet(ctx, o.Set)
	if err != nil {
		return err
	}
	return c.exportEach(ctx, w, o, keys, func(Target) string { return directory })
}

func (c *Cluster) exportEach(
	ctx context.Context, w workloads, o ExportOptions, keys []string, directoryOf func(Target) string,
) error {
	var jobs []*archiveJob
	for _, key := range keys {
		t := targetOf(key)
		t.Node = o.Targets[0].Node
		if err := os.MkdirAll(directoryOf(t), 0o700); err != nil {
			return err
		}
		jobs = append(jobs, &archiveJob{Target: t, file: filepath.Join(directoryOf(t), fileNameFor(t.Name))})
	}
	if !o.Separately {
		return c.export(ctx, w, o, jobs)
	}
	return forEachGroup(ctx, c, jobs, "exported", func(job *archiveJob) string {
		if _, err := w.bound(job.key()); err != nil {
			return "unbound " + job.key()
		}
		return w.unitOf(job.key())[0]
	}, func(jobs []*archiveJob) error { return c.export(ctx, w, o, jobs) })
}

// archiveJob is one archive of an export.
type archiveJob struct {
	Target
	file   string
	stdout io.Writer // for the file StandardStream
	in     contents
}

// export writes archives that are of one instant, or none. It reads the volumes themselves, which needs no room on
// their nodes. If they keep changing, it has them copied there first, because a copy can catch up.
func (c *Cluster) export(ctx context.Context, w workloads, o ExportOptions, jobs []*archiveJob) error {
	var sources []source
	var what []string
	for _, job := range jobs {
		from, err := c.findSource(ctx, w.state, job.Target)
		if err != nil {
			return err
		} else if job.Node != "" && job.Node != from.node {
			return fmt.Errorf("%s is not on node %s; omit --node", from.what, text.Quote(job.Node))
		}
		sources, what = append(sources, from), append(what, from.what)
	}
	restart, err := w.needsRestart(sources, o.RestartPods || o.namespace() == "" && w.labelsAllowRestart(sources))
	if err != nil {
		return err
	}
	err = c.writeArchives(ctx, w, o, jobs, sources, restart, restart)
	canRepeat := !slices.ContainsFunc(jobs, func(job *archiveJob) bool { return isStream(job.file) })
	if isChanging(err) && !restart && canRepeat {
		c.Say("The files of %s are changing, so the archive is made from a copy on the node.", text.Some(what, ", "))
		err = c.writeArchives(ctx, w, o, jobs, sources, true, false)
	}
	if jobs[0].file == StandardStream {
		return withOutcome(offerRestart(err), "The archive of %s is not complete.", what[0])
	} else if err != nil {
		return withOutcome(offerRestart(err), "No archive of %s was written.", text.Some(what, ", "))
	}
	for i, job := range jobs {
		c.Say("Exported %s to %s (%s of data).", what[i], text.Quote(job.file), text.Bytes(job.in.Bytes))
	}
	return nil
}

// writeArchives gives no file its name until all are complete.
func (c *Cluster) writeArchives(
	ctx context.Context, w workloads, o ExportOptions, jobs []*archiveJob, sources []source, copyFirst, restart bool,
) error {
	var open sessions
	defer open.close()
	var inSteps bool
	moment := rand.Text()
	for _, from := range sources {
		reading := w.reading(from, len(jobs) > 1, o.Live, restart)
		if inSteps, reading.CopyFirst = reading.InSteps, copyFirst; from.claim != nil {
			reading.Unit, reading.Moment = path.Base(w.unitOf(from.claim.key)[0]), moment
		}
		if err := c.open(ctx, w.state, &open, from, reading, protocol.Request{Export: reading}); err != nil {
			return err
		}
	}
	if inSteps && copyFirst {
		if _, err := c.reachOneInstant(ctx, open); err != nil {
			return err
		}
	}
	drafts := make([]draft, len(jobs))
	defer func() {
		for _, written := range drafts {
			written.remove()
		}
	}()
	stopProgress := c.showBytes(open.progress)
	err := open.each(func(i int, one session) (err error) {
		job := jobs[i]
		drafts[i], err = writeDraft(job.file, job.stdout, func(out io.Writer) (err error) {
			if job.in, err = openContents(one, one.Progress); err != nil {
				return err
			} else if err := o.mayReplace(job); err != nil { // this saves the time of the copying
				return err
			}
			return copyWhole(out, job.in.plain)
		})
		if err == nil {
			// The end of the data has vouched for the archive, so this only waits for the agent.
			_, _ = receive(one.Conn)
		}
		return err
	})
	if stopProgress(); err == nil && inSteps && !copyFirst {
		_, err = open.step(protocol.Check)
		err = open.turnBack(err)
	}
	for _, job := range jobs {
		err = cmp.Or(err, o.mayReplace(job)) // another export may have written the file meanwhile
	}
	for _, written := range drafts {
		if err == nil {
			err = written.publish()
		}
	}
	return err
}

func (o ExportOptions) mayReplace(job *archiveJob) error {
	if o.Overwrite || job.file == StandardStream {
		return nil
	}
	return checkSameClaim(job.file, &job.in.Description)
}
