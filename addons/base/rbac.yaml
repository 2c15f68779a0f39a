# An agent asks for each of these rights when it starts, and is not Ready without it.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: kube-system
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
---
# minikube has a binding named storage-provisioner, and a binding's role cannot be changed.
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
  # The leader marks the default class. An agent is Ready without this right, which only classes.yaml calls for.
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], resourceNames: [local, standard], verbs: [patch]}
  # The locks are in kube-system. A Role would not do, because a kustomize overlay moves every Role to its own namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [storage-provisioner], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [endpoints], resourceNames: [k8s.io-minikube-hostpath], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: storage-provisioner-agent
  labels: {app.kubernetes.io/name: storage-provisioner}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: storage-provisioner-agent}
---
# Each agent reports in a ConfigMap named for its node, so this right cannot list names. In
# kube-system it would reach the settings of DNS and kube-proxy; nothing runs in this namespace.
# Applying a ConfigMap that is missing takes both patch and create.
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
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: storage-provisioner-reports}
