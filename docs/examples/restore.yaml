# Restores the claim "data" from claim.yaml, with its files, after that claim was deleted.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    storage-provisioner/restore-from: data
spec:
  # Without this, Kubernetes would prefer any Available PV that fits.
  selector: {matchLabels: {storage-provisioner/existing-pv: never}}
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
