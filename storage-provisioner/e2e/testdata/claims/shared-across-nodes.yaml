# Needs two nodes.
# Expected: an event and doctor say that ReadWriteMany holds only within the volume's node, and what to use instead.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: common}
spec:
  storageClassName: local
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: one}
spec:
  nodeSelector: {kubernetes.io/hostname: node1}
  containers: [{name: c, image: none}]
  volumes:
    - {name: common, persistentVolumeClaim: {claimName: common}}
---
apiVersion: v1
kind: Pod
metadata: {name: two}
spec:
  nodeSelector: {kubernetes.io/hostname: node2}
  containers: [{name: c, image: none}]
  volumes:
    - {name: common, persistentVolumeClaim: {claimName: common}}
