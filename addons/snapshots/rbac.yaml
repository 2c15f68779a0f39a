# The leader serves the VolumeSnapshot API, and creates the default VolumeSnapshotClasses once the CRDs are there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: storage-provisioner-snapshots
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots/status], verbs: [patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list, watch, create]}
  # A claim holds each snapshot's data, and that claim's events say why its copy has failed.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: storage-provisioner-snapshots
  labels: {app.kubernetes.io/name: storage-provisioner}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: storage-provisioner-snapshots}
