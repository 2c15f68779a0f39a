{{- $roots := include "storage-provisioner.roots" . | fromJsonArray -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: {{ .Release.Namespace | toJson }}
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: storage-provisioner}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: storage-provisioner}
    spec:
      serviceAccountName: storage-provisioner
      priorityClassName: system-node-critical
      hostNetwork: true
      {{- range $field := list "tolerations" "nodeSelector" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.io/os, operator: NotIn, values: [windows]}]
      containers:
        - name: storage-provisioner
          image: {{ toJson .Values.image }}
          imagePullPolicy: IfNotPresent
          command: [/storage-provisioner]
          args:
            {{- range $roots }}
            - {{ include "storage-provisioner.arg" (print "--root=" (clean .)) }}
            {{- end }}
            {{- range .Values.alsoServe }}
            - --also-serve={{ . }}
            {{- end }}
            {{- range .Values.localPathNamespaces }}
            - --local-path-namespace={{ . }}
            {{- end }}
            {{- range $name, $root := .Values.classRoots }}
            - {{ include "storage-provisioner.arg" (print "--class-root=" $name "=" (clean $root)) }}
            {{- end }}
            {{- with .Values.sharedRoot }}
            - {{ include "storage-provisioner.arg" (print "--shared-root=" (clean .)) }}
            {{- end }}
            {{- with .Values.listen }}
            - {{ print "--listen=" . | toJson }}
            {{- end }}
            {{- /* The number 0 is a setting too, and a template would take it for false. */}}
            {{- with get .Values "trashRetention" | toString }}
            - --trash-retention={{ . }}
            {{- end }}
            {{- if .Values.sizedVolumes }}
            - --sized-volumes
            - --host-root=/host
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          {{- with include "storage-provisioner.port" . | atoi }}
          ports: [{name: metrics, containerPort: {{ . }}, protocol: TCP}]
          {{- end }}
          readinessProbe:
            exec:
              command: [/storage-provisioner, --check-ready, {{ include "storage-provisioner.arg" (print "--root=" (clean (first $roots))) }}]
            periodSeconds: 10
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{ toJson . }}
          {{- end }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            privileged: {{ .Values.sizedVolumes }}
            allowPrivilegeEscalation: {{ .Values.sizedVolumes }}
            readOnlyRootFilesystem: true
            seLinuxOptions: {type: spc_t}
            {{- if not .Values.sizedVolumes }}
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SETFCAP]
            {{- end }}
          volumeMounts:
            {{- range $i, $root := $roots }}
            - {name: root-{{ $i }}, mountPath: {{ clean $root | toJson }}, mountPropagation: {{ ternary "Bidirectional" "HostToContainer" $.Values.sizedVolumes }}}
            {{- end }}
            {{- with .Values.sharedRoot }}
            - {name: shared-root, mountPath: {{ clean . | toJson }}, mountPropagation: HostToContainer}
            {{- end }}
            {{- if .Values.sizedVolumes }}
            - {name: dev, mountPath: /dev}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        {{- range $i, $root := $roots }}
        - {name: root-{{ $i }}, hostPath: {path: {{ clean $root | toJson }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with .Values.sharedRoot }}
        - {name: shared-root, hostPath: {path: {{ clean . | toJson }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if .Values.sizedVolumes }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: host, hostPath: {path: /, type: Directory}}
        {{- end }}
