# The shape that k3s gives it.
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: kube-system
  name: local-path-provisioner
  annotations:
    objectset.rio.cattle.io/owner-gvk: k3s.cattle.io/v1, Kind=Addon
    objectset.rio.cattle.io/owner-name: local-storage
spec:
  selector: {matchLabels: {form: k3s}}
  template:
    metadata: {labels: {form: k3s}}
    spec:
      containers:
        - name: main
          image: registry.invalid/lp:1
          command: [local-path-provisioner, start, --config, /etc/config/config.json]
          volumeMounts: [{name: settings, mountPath: /etc/config/}]
      volumes: [{name: settings, configMap: {name: local-path-config}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: local-path-config}
data:
  config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/var/lib/rancher/k3s/storage"]}]}'
  setup: "#!/bin/sh\nset -eu\nmkdir -m 0777 -p \"${VOL_DIR}\"\nchmod 700 \"${VOL_DIR}/..\"\n"
  teardown: "#!/bin/sh\nset -eu\nrm -rf \"${VOL_DIR}\"\n"
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-path, annotations: {defaultVolumeType: local, storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
