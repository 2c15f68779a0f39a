apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db
  labels: {revision: "{{ .Values.revision }}"}
  annotations: {example.com/revision: "{{ .Values.revision }}"}
spec:
  storageClassName: standard
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: "{{ .Values.size }}"}}
