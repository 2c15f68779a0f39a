# Needs two nodes.
# Expected: both clones are refused, because their source is on node2 and their classes allow only node1.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: source, annotations: {volume.kubernetes.io/selected-node: node2}}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: first-late
provisioner: local.storage-provisioner
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: kubernetes.io/hostname, values: [node1]}]}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: first-early
provisioner: local.storage-provisioner
allowedTopologies: [{matchLabelExpressions: [{key: kubernetes.io/hostname, values: [node1]}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: late}
spec:
  storageClassName: first-late
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  dataSource: {kind: PersistentVolumeClaim, name: source}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: early}
spec:
  storageClassName: first-early
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  dataSource: {kind: PersistentVolumeClaim, name: source}
