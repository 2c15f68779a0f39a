# Apply, write a file, delete the claim, and apply again.
# Expected: an event on the new claim says that the earlier data is in the trash, and how to restore it.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: again
provisioner: local.storage-provisioner
parameters: {reuse: "true"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: a}
spec:
  storageClassName: again
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
