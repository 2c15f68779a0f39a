//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
)

// findingsFor has, for the reason of each of our Warnings, the IDs by which doctor may report it.
// A finding with another ID has to quote the Warning.
var findingsFor = map[string][]string{
	"ProvisioningFailed": {"refused", "provisioner-*", "lock-lapsed", "root-*", "no-room", "named-volume-missing"},
	"VolumeFailedDelete": {"refused", "provisioner-*", "lock-lapsed", "volume-released", "root-unresponsive"},
	"DirectoryMissing":   {"directory-missing", "data-in-trash"},
	"RootChanged":        {"root-changed", "outside-roots", "shared-root-unusable", "refused"},
	"RootUnresponsive":   {"root-unresponsive", "refused"},
	"LargerThanDisk":     {"overcommitted"},
	"VolumeResizeFailed": {"resize-stuck"},
	"RestrictedNode":     {"restricted-node"},
	"NodeGone":           {"node-*"},
	"OverRequest":        {"over-request"},
	"DiskNearlyFull":     {"disk-nearly-full"},
	"TrashPurgedEarly":   {"trash-purged-early"},
	"RecordUnreadable":   {"record-unreadable"},
	"VolumeConflict":     {"volume-conflict"},
	"CannotMount":        {"not-mounted"},
	"ReservationLost":    {"reservation-lost"},
	"VolumeNearlyFull":   {"volume-nearly-full"},
	"SettingIgnored":     {"setting-ignored", "shared-on-one-node", "overcommitted", "nothing-to-reuse"},
}

// reportedReasons has the reasons for which a test has seen both a Warning and its finding.
var reportedReasons sync.Map

// wantDoctorToReport is called for every Warning that a test waits for. It waits until doctor has a
// matching finding or note for the Warning's object, unless the object has been served meanwhile.
func (f *fixture) wantDoctorToReport(event v1.Event) {
	f.Helper()
	object := event.InvolvedObject
	ids := regexp.MustCompile("^(" + strings.ReplaceAll(strings.Join(findingsFor[event.Reason], "|"), "*", ".*") + ")$")
	reports := func(found finding) bool {
		matches := ids.MatchString(found.ID) || strings.Contains(found.String(), event.Message)
		return matches && (object.Kind == "Node" || slices.Contains(found.Claims, object.Namespace+"/"+object.Name) || slices.Contains(found.Volumes, object.Name))
	}
	f.awaitDiagnosis(fmt.Sprint("a finding for the Warning ", event.Reason, " on ", object.Name), func(d diagnosis) bool {
		if slices.ContainsFunc(append(d.Findings, d.Notes...), reports) {
			reportedReasons.Store(event.Reason, true)
			return true
		}
		switch event.Reason {
		case "ProvisioningFailed":
			claim, err := admin.CoreV1().PersistentVolumeClaims(object.Namespace).Get(ctx, object.Name, get)
			return err != nil || claim.Status.Phase == v1.ClaimBound
		case "VolumeFailedDelete":
			return f.pv(object.Name) == nil
		}
		return false
	})
}

// checkEveryWarningWasReported holds a run of all the tests to the list of reasons in the product's source.
func checkEveryWarningWasReported() error {
	if flag.Lookup("test.run").Value.String() != "" || os.Getenv("CI") == "" { // elsewhere, tests may skip
		return nil
	}
	source, err := os.ReadFile("../internal/kube/events.go")
	_, warnings, _ := strings.Cut(string(source), "The reasons of our Warning events")
	warnings, _, _ = strings.Cut(warnings, ")")
	reasons := regexp.MustCompile(`= "(\w+)"`).FindAllStringSubmatch(warnings, -1)
	if err != nil || len(reasons) == 0 {
		return fmt.Errorf("the reasons of our Warnings were not found: %w", err)
	}
	var missing []string
	for _, reason := range reasons {
		if _, reported := reportedReasons.Load(reason[1]); !reported {
			missing = append(missing, reason[1])
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("no test has shown that doctor reports the Warnings %q", missing)
	}
	return nil
}
