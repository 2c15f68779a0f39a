apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: common
spec:
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
