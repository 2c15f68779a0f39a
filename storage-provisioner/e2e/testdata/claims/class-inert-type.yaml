# Expected: Bound, as with minikube's own provisioner, and a SettingIgnored Warning.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: quick
provisioner: k8s.io/minikube-hostpath
parameters: {type: pd-ssd}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: a}
spec:
  storageClassName: quick
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
