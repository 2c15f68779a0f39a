# A new claim that starts with a copy of the files in the claim "data" from claim.yaml.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-copy
spec:
  dataSource: {kind: PersistentVolumeClaim, name: data}
  # Without this, Kubernetes would prefer any Available PV that fits.
  selector: {matchLabels: {storage-provisioner/existing-pv: never}}
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
