# Both are empty, so that applying them again leaves their holders alone.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  namespace: kube-system
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
---
# The lock of minikube's own provisioner. The leader holds it too, to keep that one out.
apiVersion: v1
kind: Endpoints
metadata:
  namespace: kube-system
  name: k8s.io-minikube-hostpath
  labels: {app.kubernetes.io/name: storage-provisioner}
