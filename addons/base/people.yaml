# Roles for people. Nothing is bound to them, and docs/security.md has the commands that bind them.
# The two roles named view are for doctor, volumes and status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: storage-provisioner-view
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, pods, nodes, events, endpoints, resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets, deployments, daemonsets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [list]}
  # The commands get the agents' bindings to learn in which namespace the addon is.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterrolebindings], verbs: [get, list]}
  # The shell completion of --namespace lists the namespaces.
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  name: storage-provisioner-view
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
---
# This role adds restore and snapshot.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: storage-provisioner-operate
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  # restore and import create a claim's namespace if it is missing, and restore compares its age with the data's.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  # This is for --restart-pods. It cannot be in the role named exec, which covers only the agents' namespace.
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
---
# This role adds whatever talks to an agent: discard, export, import, move, rollback, restore --replace, a snapshot of
# several claims or with --restart-pods, a restore into a namespace that was deleted, and the whole list of a node whose
# published list is cut short.
# RBAC cannot limit it to the agents, so it covers every pod of their namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: storage-provisioner-exec
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
