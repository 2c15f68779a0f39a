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
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: local.storage-provisioner
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
