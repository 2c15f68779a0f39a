apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: storage-provisioner-shared
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [storage-provisioner-shared], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: storage-provisioner-shared
  labels: {app.kubernetes.io/name: storage-provisioner}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: storage-provisioner-shared}
