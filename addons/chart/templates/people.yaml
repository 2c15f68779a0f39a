{{/* The same objects as in addons/base, whose comments give the reasons. A test compares them. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: storage-provisioner-view
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, pods, nodes, events, endpoints, resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets, daemonsets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [list]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterrolebindings], verbs: [get, list]}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: storage-provisioner-operate
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create, update, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  name: storage-provisioner-operate
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | toJson }}
  name: storage-provisioner-exec
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
