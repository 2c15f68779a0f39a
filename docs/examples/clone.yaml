# A copy of the claim in claim.yaml.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-copy
spec:
  dataSource: {kind: PersistentVolumeClaim, name: data}
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
