# Expected: a refusal that says to remove each setting and lists the valid ones, with no unrelated suggestion.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: far
provisioner: local.storage-provisioner
parameters: {nodeAffinityKey: example.com/id, archiveOnDelete: "false", fsType: ext4}
mountOptions: [discard, dir_mode=0770]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: a}
spec:
  storageClassName: far
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
