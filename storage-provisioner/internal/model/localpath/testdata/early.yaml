# The shape of its first releases, which have no scripts. It reads its ConfigMap through the API server.
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: local-path-storage
  name: local-path-provisioner
spec:
  selector: {matchLabels: {form: early}}
  template:
    metadata: {labels: {form: early}}
    spec:
      containers:
        - name: main
          image: registry.invalid/lp:1
          command: [/usr/bin/local-path-provisioner, start]
          env: [{name: PROVISIONER_NAME, value: example.com/early}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: local-path-storage, name: local-path-config}
data:
  config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/local-path-provisioner/"]}]}'
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-path}
provisioner: example.com/early
volumeBindingMode: WaitForFirstConsumer
