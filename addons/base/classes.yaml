apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  labels: {app.kubernetes.io/name: storage-provisioner}
provisioner: k8s.io/minikube-hostpath
volumeBindingMode: Immediate
reclaimPolicy: Delete
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  labels: {app.kubernetes.io/name: storage-provisioner}
  # The leader marks this class as the default, once, if the cluster has none.
  annotations: {storage-provisioner/make-default: if-none}
provisioner: local.storage-provisioner
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
