# The agent that holds this Lease manages the shared root.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  namespace: kube-system
  name: storage-provisioner-shared
  labels: {app.kubernetes.io/name: storage-provisioner}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shared
  labels: {app.kubernetes.io/name: storage-provisioner}
provisioner: shared.storage-provisioner
volumeBindingMode: Immediate
reclaimPolicy: Delete
allowVolumeExpansion: true
