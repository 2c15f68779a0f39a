{{/* The same objects as in addons/base, whose comments give the reasons. A test compares them. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | toJson }}
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: storage-provisioner-agent
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, update, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], resourceNames: [local, standard], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [storage-provisioner], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [endpoints], resourceNames: [k8s.io-minikube-hostpath], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: storage-provisioner-agent
  labels: {app.kubernetes.io/name: storage-provisioner}
subjects: [{kind: ServiceAccount, namespace: {{ .Release.Namespace | toJson }}, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: storage-provisioner-agent}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  name: storage-provisioner-reports
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-node-lease
  name: storage-provisioner-reports
  labels: {app.kubernetes.io/name: storage-provisioner}
subjects: [{kind: ServiceAccount, namespace: {{ .Release.Namespace | toJson }}, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: storage-provisioner-reports}
