# The objects that minikube's storage-provisioner and default-storageclass addons make, with only
# the image changed. Do not widen these rights: the tests show that they are enough.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: kube-system
  name: storage-provisioner
  labels: {addonmanager.kubernetes.io/mode: Reconcile}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: storage-provisioner
  labels: {addonmanager.kubernetes.io/mode: EnsureExists}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:persistent-volume-provisioner"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: system:persistent-volume-provisioner
  labels: {addonmanager.kubernetes.io/mode: EnsureExists}
rules:
  - {apiGroups: [""], resources: [endpoints], verbs: [watch, create]}
  - {apiGroups: [""], resources: [endpoints], verbs: [get, update, create], resourceNames: [k8s.io-minikube-hostpath]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: system:persistent-volume-provisioner
  labels: {addonmanager.kubernetes.io/mode: EnsureExists}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: storage-provisioner}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:persistent-volume-provisioner"}
---
apiVersion: v1
kind: Endpoints
metadata:
  namespace: kube-system
  name: k8s.io-minikube-hostpath
  labels: {addonmanager.kubernetes.io/mode: Reconcile}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  labels: {addonmanager.kubernetes.io/mode: EnsureExists}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: k8s.io/minikube-hostpath
---
apiVersion: v1
kind: Pod
metadata:
  namespace: kube-system
  name: storage-provisioner
  labels: {integration-test: storage-provisioner, addonmanager.kubernetes.io/mode: Reconcile}
spec:
  hostNetwork: true
  serviceAccountName: storage-provisioner
  volumes: [{name: tmp, hostPath: {path: /tmp, type: Directory}}]
  containers:
    - name: storage-provisioner
      image: localhost/storage-provisioner:dev
      imagePullPolicy: IfNotPresent
      command: [/storage-provisioner]
      volumeMounts: [{name: tmp, mountPath: /tmp}]
