package install

import (
	"context"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// warnOfOlderAgents names the running agents whose version is older than this command's.
func (c *Cluster) warnOfOlderAgents(ctx context.Context, image string) error {
	objects, err := c.listReports(ctx)
	var older []string
	for _, object := range objects {
		if report := protocol.ReadReport(object); report.Present() && protocol.IsOlder(report.Version, protocol.Version()) {
			older = append(older, report.Node+" ("+protocol.DescribeVersion(report.Version)+")")
		}
	}
	if older != nil {
		c.printf("Warning: this command is %s, which is newer than the agents on these nodes: %s. Newer commands and flags may fail with them. "+
			"To upgrade the agents, run install with a newer --image than %s.", protocol.Version(), text.Some(older, ", "), image)
	}
	return err
}
