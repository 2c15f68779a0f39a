# For minikube: its own root, and `standard` as the default class if there is none. Disable the stock addon first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: DaemonSet}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/args/0, value: --root=/tmp/hostpath-provisioner}
      - {op: replace, path: /spec/template/spec/containers/0/readinessProbe/exec/command/2, value: --root=/tmp/hostpath-provisioner}
      - {op: replace, path: /spec/template/spec/containers/0/volumeMounts/0/mountPath, value: /tmp/hostpath-provisioner}
      - {op: replace, path: /spec/template/spec/volumes/0/hostPath/path, value: /tmp/hostpath-provisioner}
  - target: {kind: ValidatingAdmissionPolicy}
    patch: |-
      - {op: replace, path: /spec/variables/0/expression, value: '["/tmp/hostpath-provisioner"]'}
  - target: {kind: StorageClass, name: local}
    patch: |-
      - {op: remove, path: /metadata/annotations}
  - target: {kind: StorageClass, name: standard}
    patch: |-
      - {op: add, path: /metadata/annotations, value: {storage-provisioner/make-default: if-none}}
