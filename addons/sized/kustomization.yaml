# The addon with sized volumes. Its pod is privileged, to attach loop devices and mount them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, rbac.yaml, class.yaml]
patches:
  - target: {kind: DaemonSet}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --sized-volumes}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --host-root=/host}
      - {op: replace, path: /spec/template/spec/containers/0/securityContext/privileged, value: true}
      - {op: replace, path: /spec/template/spec/containers/0/securityContext/allowPrivilegeEscalation, value: true}
      - {op: remove, path: /spec/template/spec/containers/0/securityContext/capabilities}
      - {op: remove, path: /spec/template/spec/containers/0/securityContext/seccompProfile}
      - {op: replace, path: /spec/template/spec/containers/0/volumeMounts/0/mountPropagation, value: Bidirectional}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: dev, mountPath: /dev}}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}}
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: dev, hostPath: {path: /dev, type: Directory}}}
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: host, hostPath: {path: /, type: Directory}}}
