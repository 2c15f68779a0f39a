package volume

import (
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// bindFlags are the mount options that hold for a bind mount, which is how the kubelet mounts a
// directory. The kernel takes any other, and ignores it.
var bindFlags = []string{
	"noatime", "nodiratime", "relatime", "strictatime", "nodev", "noexec", "nosuid", "nosymfollow", "ro",
	"atime", "diratime", "dev", "exec", "suid", "rw", "defaults",
}

// clearedByRuntime has advice on the bindFlags that reach the kubelet's mount and not the container's,
// because runc clears them from version 1.2.
var clearedByRuntime = map[string]string{
	"ro":     `Instead of "ro", set readOnly: true in the pod's volumeMounts.`,
	"nosuid": `Instead of "nosuid", set allowPrivilegeEscalation: false in the container's securityContext.`,
	"nodev":  `Instead of "nodev", drop the capability MKNOD in the container's securityContext.`,
	"noexec": `Do not rely on "noexec": a container can run programs from the volume.`,
}

// parseMountOptions returns the options for the PV. A PV that is not pinned is a hostPath one, which fails to mount
// with any.
func parseMountOptions(given []string, pinned bool) (options []string, faults []unmet) {
	if len(given) > 0 && !pinned {
		return nil, []unmet{{
			what:     "mountOptions, which work only on a PV that has node affinity",
			advice:   "To use mountOptions, start the provisioner with --node-name, so that it knows its node's hostname.",
			severity: refusedInOurClasses,
		}}
	}
	for option := range strings.FieldsFuncSeq(strings.Join(given, ","), func(r rune) bool { return r == ',' }) {
		what, folded := "the mount option "+text.Quote(option), text.Fold(option)
		if !slices.Contains(bindFlags, folded) {
			faults = append(faults, unknownMountOption(what, folded))
			continue
		}
		options = append(options, folded)
		if advice := clearedByRuntime[folded]; advice != "" {
			faults = append(faults,
				unmet{
					what: what + ", which containerd and runc do not pass on to the container", advice: advice,
					severity: neverRefused,
				})
		}
	}
	return options, faults
}

func unknownMountOption(what, option string) unmet {
	fault := unmet{what: what + ", which has no effect on a directory", severity: refusedInOurClasses}
	switch name, _, _ := strings.Cut(option, "="); name {
	case "uid", "gid", "dir_mode":
		fault.advice = "To set the directory's owner and permissions, use the parameters uid, gid and mode."
	default:
		if nearest := text.Nearest(option, bindFlags); nearest != "" {
			fault.what += " (the nearest is " + nearest + ")"
			return fault
		}
	}
	effective := slices.DeleteFunc(slices.Clone(bindFlags), func(flag string) bool {
		return clearedByRuntime[flag] != ""
	})
	fault.choices = "The valid mount options are " + strings.Join(effective, ", ") + "."
	return fault
}
