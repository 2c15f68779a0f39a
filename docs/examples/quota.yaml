# Lets a namespace have 20 GiB in sized volumes, and no directory volumes, which have no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: storage
spec:
  hard:
    sized.storageclass.storage.k8s.io/requests.storage: 20Gi
    sized.storageclass.storage.k8s.io/persistentvolumeclaims: "20"
    local.storageclass.storage.k8s.io/persistentvolumeclaims: "0"
    standard.storageclass.storage.k8s.io/persistentvolumeclaims: "0"
