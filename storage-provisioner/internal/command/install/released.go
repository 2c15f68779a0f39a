package install

import (
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// releasedNotes says what becomes of the volumes that another provisioner has failed to delete.
func (s *state) releasedNotes(roots []string) []string {
	var count int
	for _, object := range s.Volumes {
		pv := s.Setup.SummarizePV(object)
		if pv.Reclaimable() && pv.RootID == "" && !pv.HasFinalizer() && volume.RootOf(roots, pv.Dir) != "" {
			count++
		}
	}
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The earlier provisioner has left %s. The agents delete each PV and keep its data as an orphan. "+
		"`storage-provisioner volumes -A` lists the orphans, and `storage-provisioner discard NAME...` frees their space.",
		text.Count(count, "Released PV"))}
}
