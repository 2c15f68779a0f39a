package cli

// details has what a verb's help says beyond its flags: what it refuses, what takes precedence, and its exit codes. The
// manual leaves those to the help. The lines are wrapped at defaultWidth.
var details = map[string]string{
	"run": `
In a pod, the agent also starts with no command. Outside a pod it needs only a
class with one of our provisioner names. The image sets GOGC=33, which saves
memory; set it yourself elsewhere. On SIGTERM the agent finishes or cancels its
work within 7 seconds, and exits with 0.

A root must have the same path in the container and on the node. In a pod, the
default root is minikube's.
`,
	"status": `
An agent is "serving" or "not running". A node on which none has reported has
"no agent". The exit code is 0 in each case, so use doctor or -o json in a
script.
`,
	"doctor": `
Doctor works for the claims of any provisioner, needs nothing installed, and
changes nothing. A problem blocks something, or would block the next claim. A
note is normal or harmless. A wait with no known cause becomes a problem after
30 seconds, or after 5 minutes while other claims are being served.

Read a cure before you run its commands, which are for a POSIX shell. A command
that recreates a claim deletes nothing if the claim has become Bound.

With rights in one namespace only, doctor judges by events, so it may report a
Warning of the last hour whose cause has been fixed. It reads no logs, knows no
authorizer but RBAC, and does not check a node's CPU or memory.

The exit code is 0 without a problem, 1 with one, and 2 if doctor cannot check.
`,
	"volumes": `
The tables show the volumes, the snapshots, the trash and orphans, and the
disks. Other provisioners' volumes are only counted. USED counts disk blocks as
du does, can be off by 1%, and is a lower bound if it begins with ">". For a raw
block volume it is the space of the image file.

A pipe gets the columns of -o wide, separated by tabs. A later version may add
columns at the end. NO_COLOR or TERM=dumb turns the colours off.
`,
	"restore": `
CLAIM is a claim's name, for its newest data, or a PV's name or an ID from the
command volumes. The data stays on its node and is not copied, so it can be
restored once. A missing namespace is created. The claim gets its former class,
size, labels and annotations. Under another name, it does not get those by which
Helm or Argo CD own an object. A Lost claim is repaired in place.

restore lists the candidates and stops if the newest volume is empty and an
older one is not, if a Released PV has newer data, or if it cannot tell which
node has the original. It refuses a class with another root or another kind of
volume. A sized volume keeps its fsType and sparse settings.

--all leaves out superseded contents and directories that have no record. It
exits with 1 if a volume was not restored or an agent cannot list its volumes,
and can be run again.
`,
	"discard": `
If a claim has left several volumes, give the PV's name. The node's agent must
be running. Files are unlinked, and not overwritten.

discard refuses data that a PV or a claim refers to, or whose record cannot be
read. --all then discards the rest, and exits with 1. --all skips directories
that have no record. Remove a reused directory on the node yourself; discard
then removes its record.
`,
	"export": `
CLAIM and --restart-pods are as for snapshot. CLAIM can also be a snapshot, or a
PV's name or an ID from the command volumes, and --all takes snapshots too. The
archives hold the data of one instant, and none gets its name until all are
complete. With --all or -A, that holds for the claims of each pod.

The file gets the mode 0600, and its name only when it is complete. A command
that is killed leaves .export-*.partial behind. An existing file is replaced
only if it is an archive of the same claim, by UID.

Only --keep deletes files: the dated folders of this cluster that are older than
the new one, and not among the newest complete ones. --all and -A exit with 1 if
they leave out a claim that has data, such as another provisioner's. A name that
is too long for a file is shortened, and import gives it back whole.
`,
	"import": `
The claim is created after all the data has arrived, so a failed import leaves
nothing. A missing namespace is created. The claim's settings come from:

  name       CLAIM, then the archive; with --all, the file's name
  namespace  -n, then the context; never the archive
  class      --class, then the archive, then the default class
  size       --size, then the archive, then the data rounded up to a whole Gi;
             a sized class needs one of the first two
  node       --node, or else a node that move would choose

Files keep their owners and modes, and the entry "." sets those of the volume.
With --replace, a raw block volume takes any archive of one file that fits.

The tree is the one that GNU tar gives with --numeric-owner and --xattrs. A
leading slash is dropped. --strip-components counts "." as an element. A note
names each thing that is skipped:

  SCHILY.acl.*, RHT.*,  ACLs, SELinux labels and extended attributes in another
  LIBARCHIVE.xattr.*    form than that of GNU "tar --xattrs"
  SCHILY.fflags         file flags, which chattr sets
  global *              a setting for all entries, as from --pax-option
  other records         what only the program that wrote the archive applies
  attributes            those of another filesystem, such as system.nfs4_acl
  ._ files              the data of macOS's Finder

An archive is refused if it is cut short, corrupt or too large, is incremental
and lacks a file, is one piece of several, or has a path that contains ".." or
passes through a link. An extended attribute may have 64 KiB, and those of one
file 1 MiB. Device files need an installation with --sized-volumes.

--all takes the archives of one namespace, and keeps together the volumes that
were on one node. Any other file that is not hidden makes it exit with 1. So do
a pod's archives that were not exported together, unless you add --partial.

-A takes the claims that the backup's index lists, each into its own namespace.
It changes no existing namespace or class, and makes no class the default.
--dry-run unpacks nothing, so it cannot tell if the data fits, or if one entry
conflicts with another.
`,
	"move": `
The volumes of one pod, or of one replica of a StatefulSet that is scaled to
zero, move together. Other claims are kept together by namespace while they fit.

Without --to, move takes the Ready node with the most free space that fits the
class, and the pods' node selector, affinity, anti-affinity, tolerations and
other volumes. A claim without a pod avoids cordoned and tainted nodes. CPU,
memory, pod affinity and topology spread are not considered. With --to, move
only warns if a pod cannot run there.

move refuses a volume that a pod uses, a shared volume, a reused directory and a
mount point. A hostPath PV becomes a local PV. A pod that is scheduled to the
old node during the copy never gets the data, so move names it for you to
delete.

--to-root without --to keeps a volume on its node, and moves no other volume of
its pods. A pod that is scheduled during that copy starts a few minutes later.
Without --to-root, a volume goes to the root of its class.

--from ends by listing what stays on the node, or in the --from-root, and exits
with 1 if a claim needs any of it.
`,
	"snapshot": `
CLAIM is a claim's name, statefulset/NAME, deployment/NAME or pod/NAME. -l and
--all leave out snapshots and ephemeral volumes. A pod's claims are those that
it lists without persistentVolumeClaim.readOnly.

The snapshot holds the data of one instant, or it fails for good. It is a claim
for each source, in its class and on its node, with none of its labels or
owners. One of a single claim also fails if its copy cannot begin in a minute.
A kill just as the claims are created can leave some of them. No rollback of the
whole set uses those, and you can delete them by their label.

--restart-pods is refused if a pod has no controller or is a Job's, if a pod
owns the claim, if the claim is being deleted, or if the PV is a hostPath PV or
a reused directory.
`,
	"rollback": `
CLAIM and --restart-pods are as for snapshot. A volume in use needs that flag.

The new contents are built beside the volumes, so the disks need room for both.
The old contents go to the trash under IDs, and "restore ID... --replace" undoes
the rollback. An interrupted rollback leaves all the claims with their old
contents, or all with the new.
`,
	"install": `
install needs an administrator's rights, and the first time --image. It keeps
each option that you leave out, and every root that holds a volume. To turn an
option off, give it "" or =false. It refuses to change a Helm release, to change
the namespace, and to turn off sized volumes or the shared root while such
volumes exist.

An existing class with one of our provisioner names is kept, and made
expandable. Another provisioner's class is left alone. If there is no default
class, auto chooses standard for one node and local for several. A class that
you name becomes the only default, until uninstall or none restores the former.

If an agent cannot start, install says why and exits with 1: after 20 seconds
for a missing image or a crash, and otherwise after --timeout. Fix the cause and
run it again, which replaces the failed pods. It does not wait for a node whose
kubelet is silent.
`,
	"uninstall": `
No claim, PV or data is deleted. uninstall removes our finalizer from the PVs,
undoes the changes that install made to other classes, and starts
local-path-provisioner again after a take-over. It keeps the namespace, and
refuses while a volume is being moved or a Helm release exists.
`,
	"manifests": `
manifests needs --image. It needs no cluster, and checks nothing in one. Keep
every root that holds a volume, and keep --sized-volumes while sized volumes
exist. Applying files deletes no object that they lack. If there is no default
class, auto chooses local, or standard for minikube.

For the addon manager, the classes and locks have the mode EnsureExists and the
rest Reconcile. Put those files in its directory, or it prunes the objects.
`,
}
