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
	"strings"
	"sync"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// ExportOptions says what to export where, and which safeguards the user has waived.
type ExportOptions struct {
	Set                    // with no namespace for a backup of the cluster
	File            string // the archive, StandardStream for Stdout, or the directory
	ToDirectory     bool
	Stdout          io.Writer
	Live, Overwrite bool

	// These are for a backup of the cluster.
	Keep    int
	Exclude []string // as namespace/name
}

// Export writes an archive of each claim, PV or leftover of a set.
// It fails if it leaves out a claim that has data, also if that claim is another provisioner's.
func (c *Cluster) Export(ctx context.Context, o ExportOptions) error {
	s, keys, err := c.readSet(ctx, o.Set)
	switch {
	case err != nil:
		return err
	case o.namespace() == "":
		return c.exportCluster(ctx, s, o, keys)
	case o.ToDirectory:
		return c.exportEach(ctx, s, o, keys, func(t Target) string {
			return filepath.Join(o.File, fileNameFor(t.Name, gzipSuffix))
		})
	case len(keys) > 1:
		return fmt.Errorf("each of the %s needs an archive, so give -f a directory, with / at its end",
			describeClaims(keys))
	}
	t := o.Targets[0]
	t.Name = path.Base(keys[0])
	return c.export(ctx, s, o, []*archiveJob{{Target: t, file: o.File}})
}

func (c *Cluster) exportEach(
	ctx context.Context, s state, o ExportOptions, keys []string, fileOf func(Target) string,
) error {
	var jobs []*archiveJob
	for _, key := range keys {
		t := targetOf(key)
		t.Node = o.Targets[0].Node
		if err := os.MkdirAll(filepath.Dir(fileOf(t)), 0o700); err != nil {
			return err
		}
		jobs = append(jobs, &archiveJob{Target: t, file: fileOf(t)})
	}
	if !o.Separately {
		return c.export(ctx, s, o, jobs)
	}
	var inUse sync.Mutex
	return forEachGroup(ctx, c, volumesAtOnce, jobs, "exported", func(job *archiveJob) string {
		if _, err := s.bound(job.key()); err != nil {
			return "unbound " + job.key()
		}
		return s.unitOf(job.key())[0]
	}, func(jobs []*archiveJob) error {
		// Units in use take turns, because each may stop its pods, and need room on its node for a copy.
		if slices.ContainsFunc(jobs, func(job *archiveJob) bool { return s.users(job.key(), "") != nil }) {
			inUse.Lock()
			defer inUse.Unlock()
		}
		return c.export(ctx, s, o, jobs)
	})
}

// archiveJob is one archive of an export.
type archiveJob struct {
	Target
	file string
	in   contents
}

// export writes archives that are of one instant, or none. It reads the volumes themselves, which needs no room on
// their nodes. If they keep changing, it has them copied there first, because a copy can catch up.
func (c *Cluster) export(ctx context.Context, s state, o ExportOptions, jobs []*archiveJob) error {
	var sources []source
	var what []string
	for _, job := range jobs {
		from, err := c.findSource(ctx, s, job.Target)
		if err != nil {
			return err
		} else if job.Node != "" && job.Node != from.node {
			return fmt.Errorf("%s is not on node %s; omit --node", from.what, text.Quote(job.Node))
		}
		sources, what = append(sources, from), append(what, from.what)
	}
	restart, err := s.needsRestart(sources, o.RestartPods || o.namespace() == "" && s.labelsAllowRestart(sources))
	if err != nil {
		return err
	}
	err = c.writeArchives(ctx, s, o, jobs, sources, restart, restart)
	canRepeat := !slices.ContainsFunc(jobs, func(job *archiveJob) bool { return isStream(job.file) })
	if isChanging(err) && !restart && canRepeat {
		c.Say("The files of %s are changing, so the archive is made from a copy on the node.", text.Some(what, ", "))
		err = c.writeArchives(ctx, s, o, jobs, sources, true, false)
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
	ctx context.Context, s state, o ExportOptions, jobs []*archiveJob, sources []source, copyFirst, restart bool,
) error {
	var open sessions
	defer open.close()
	var inSteps bool
	moment := rand.Text()
	for i, from := range sources {
		reading := s.reading(from, len(jobs) > 1, o.Live, restart)
		reading.Compression = compressions[strings.ToLower(filepath.Ext(jobs[i].file))]
		if inSteps, reading.CopyFirst = reading.InSteps, copyFirst; from.claim != nil {
			reading.Unit, reading.Moment = path.Base(s.unitOf(from.claim.key)[0]), moment
		}
		if err := c.open(ctx, s, &open, from, protocol.Request{Export: reading}); err != nil {
			return err
		}
	}
	if inSteps && copyFirst {
		if _, err := c.reachOneInstant(ctx, open, restart); err != nil {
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
		drafts[i], err = writeDraft(job.file, o.Stdout, func(out io.Writer) (err error) {
			if job.in, err = openContents(one, one.Progress); err != nil {
				return err
			} else if err := o.mayReplace(job); err != nil { // this saves the time of the copying
				return err
			}
			return copyWhole(out, job.in.whole)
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
