# install, manifests and the chart replace the image, the arguments, the probe's root and the mounts.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: kube-system
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: storage-provisioner}
  updateStrategy:
    type: RollingUpdate
    # Mounted volumes need no agent, and with less, a node that is down would stall an upgrade.
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: storage-provisioner}
    spec:
      serviceAccountName: storage-provisioner
      priorityClassName: system-node-critical
      hostNetwork: true # to start before there is a pod network
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.io/os, operator: NotIn, values: [windows]}]
      containers:
        - name: storage-provisioner
          image: localhost/storage-provisioner:dev
          imagePullPolicy: IfNotPresent
          command: [/storage-provisioner]
          args: [--root=/var/lib/storage-provisioner]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          readinessProbe:
            exec:
              command: [/storage-provisioner, --check-ready, --root=/var/lib/storage-provisioner]
            periodSeconds: 30 # each run starts the binary
            failureThreshold: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 48Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seLinuxOptions: {type: spc_t} # to write to a host path
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add:
                - CHOWN # for a class's uid and gid
                - DAC_OVERRIDE # to remove what any user wrote
                - FOWNER # the same, in a sticky directory
                - FSETID # for a clone to keep setgid bits, which fsGroup sets
                - SETFCAP # and file capabilities
          volumeMounts:
            # A disk that is mounted later must show here too, or volumes would be made beneath it.
            - {name: root-0, mountPath: /var/lib/storage-provisioner, mountPropagation: HostToContainer}
      volumes:
        - name: root-0
          hostPath: {path: /var/lib/storage-provisioner, type: DirectoryOrCreate}
