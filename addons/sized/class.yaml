# No CSI driver runs. The scheduler reads a provisioner's capacities only if this object has its name.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: sized.storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
spec:
  storageCapacity: true
  attachRequired: false # Kubernetes reads this only for CSI volumes, and ours are local ones
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: sized
  labels: {app.kubernetes.io/name: storage-provisioner}
provisioner: sized.storage-provisioner
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
