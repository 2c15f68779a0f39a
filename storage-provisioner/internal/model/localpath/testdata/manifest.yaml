# The shape of its own manifest.
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: local-path-storage
  name: local-path-provisioner
spec:
  selector: {matchLabels: {form: manifest}}
  template:
    metadata: {labels: {form: manifest}}
    spec:
      containers:
        - name: main
          image: registry.invalid/lp:1
          command: [local-path-provisioner, --debug, start, --config, /etc/config/config.json]
          volumeMounts: [{name: settings, mountPath: /etc/config/}]
      volumes: [{name: settings, configMap: {name: local-path-config}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: local-path-storage, name: local-path-config}
data:
  config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/local-path-provisioner"]}]}'
  setup: "#!/bin/sh\nset -eu\nmkdir -m 0777 -p \"$VOL_DIR\"\n"
  teardown: "#!/bin/sh\nset -eu\nrm -rf \"$VOL_DIR\"\n"
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-path}
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
