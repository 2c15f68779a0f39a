# Volumes that are closed to others, do not record access times, and have the PV in their path.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: private
provisioner: local.storage-provisioner
allowVolumeExpansion: true
mountOptions: [noatime]
parameters:
  pathPattern: "{namespace}/{claim}-{pv}"
  mode: "0770"
