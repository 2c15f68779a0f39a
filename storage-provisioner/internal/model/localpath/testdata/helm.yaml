# The shape of its Helm chart, with a shared filesystem and a teardown script of the user's.
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: local-path-storage
  name: lp-local-path-provisioner
  annotations: {meta.helm.sh/release-name: lp}
spec:
  selector: {matchLabels: {form: helm}}
  template:
    metadata: {labels: {form: helm}}
    spec:
      containers:
        - name: main
          image: registry.invalid/lp:1
          command: [local-path-provisioner, start, --config, /etc/config/config.json, --provisioner-name, cluster.local/lp-local-path-provisioner, --configmap-name, lp-settings]
          volumeMounts: [{name: settings, mountPath: /etc/config/}]
      volumes: [{name: settings, configMap: {name: lp-settings}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: local-path-storage, name: lp-settings}
data:
  config.json: '{"sharedFileSystemPath": "/mnt/shared"}'
  setup: "mkdir -m 0777 -p $VOL_DIR"
  teardown: "mv $VOL_DIR $VOL_DIR.kept"
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-path, annotations: {defaultVolumeType: hostPath}}
provisioner: cluster.local/lp-local-path-provisioner
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
