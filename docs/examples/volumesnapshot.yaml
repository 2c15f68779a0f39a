# A snapshot of the claim data, and a new claim that starts with the snapshot's data.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: seeded
spec:
  source: {persistentVolumeClaimName: data}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seeded
spec:
  # Without this, Kubernetes would prefer any Available PV that fits.
  selector: {matchLabels: {storage-provisioner/existing-pv: never}}
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: seeded}
