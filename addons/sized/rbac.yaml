# Each agent tells the scheduler how much room its node has. Applying an object that is missing takes both patch and create.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  name: storage-provisioner-capacities
  labels: {app.kubernetes.io/name: storage-provisioner}
rules:
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-node-lease
  name: storage-provisioner-capacities
  labels: {app.kubernetes.io/name: storage-provisioner}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: storage-provisioner-capacities}
