# A backup of a claim that `restore` once made, applied to a cluster that has no such trash.
# Expected: `restore` leaves no request on a Bound claim. For backups that have one, the Warning says to remove the annotation.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ledger, annotations: {storage-provisioner/restore-from: pvc-00000000-0000-0000-0000-000000000000}}
spec:
  storageClassName: standard
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
