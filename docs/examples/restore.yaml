# The data of the claim in claim.yaml, after that was deleted.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    storage-provisioner/restore-from: data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
