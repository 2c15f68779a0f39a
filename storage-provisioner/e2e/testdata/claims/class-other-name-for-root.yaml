# Expected: a refusal that says to use the parameter `root` and the flag --root.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: by-pvdir
provisioner: local.storage-provisioner
parameters: {pvDir: /srv/second}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: a}
spec:
  storageClassName: by-pvdir
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
