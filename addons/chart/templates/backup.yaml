{{- /* With --reuse-values, the values are those of an earlier chart. So the defaults are repeated here. */ -}}
{{- $backup := .Values.backup | default dict -}}
{{- if $backup.schedule -}}
{{- $schedule := trim $backup.schedule -}}
{{- $keep := dig "keep" 7 $backup | int -}}
{{- $user := $backup.runAsUser | int -}}
{{- $roots := include "storage-provisioner.directories" . -}}
{{- $example := "such as {nfs: {server: HOST, path: /backups}} or {persistentVolumeClaim: {claimName: NAME}}" -}}

{{- if not (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail "backup.schedule needs Kubernetes 1.30, whose admission policies keep the job's account from running commands in other pods; upgrade Kubernetes, or run `storage-provisioner export -A` from another machine" -}}
{{- end -}}
{{- if not (regexMatch `^(@(yearly|annually|monthly|weekly|daily|midnight|hourly|every \S+)|[\w*?,/-]+(\s+[\w*?,/-]+){4})$` $schedule) -}}
  {{- fail (printf "backup.schedule is %q; give five cron fields, such as \"0 3 * * *\", or a name such as @daily, and put a time zone in backup.timeZone" $schedule) -}}
{{- end -}}
{{- if lt $keep 1 -}}
  {{- fail (printf "backup.keep is %d, which would keep no backup; set it to 1 or more" $keep) -}}
{{- end -}}

{{- /* Helm merges the sources of several values files, and may leave in a source that was set to null. */ -}}
{{- $volume := dict -}}
{{- range $kind, $source := $backup.volume -}}
  {{- if kindIs "map" $source }}{{ $_ := set $volume $kind $source }}{{ end -}}
{{- end -}}
{{- if not $volume -}}
  {{- fail (printf "backup.schedule needs a place to write; set backup.volume to a pod's volume source, %s" $example) -}}
{{- else if gt (len $volume) 1 -}}
  {{- fail (printf "backup.volume has the sources %s; keep one, and set the others to null" (keys $volume | sortAlpha | join " and ")) -}}
{{- end -}}
{{- $kind := keys $volume | first -}}
{{- $source := get $volume $kind -}}
{{- /* The API server can drop a misspelt source, and then makes the volume an emptyDir. So the sources are listed. */ -}}
{{- $lasting := list "persistentVolumeClaim" "nfs" "hostPath" "csi" "iscsi" "fc" "cephfs" "rbd" "glusterfs" "flexVolume" "awsElasticBlockStore" "azureDisk" "azureFile" "cinder" "gcePersistentDisk" "portworxVolume" "vsphereVolume" -}}
{{- if has $kind (list "emptyDir" "ephemeral") -}}
  {{- fail (printf "backup.volume is an %s volume, which is deleted with the job's pod; use a volume that lasts, %s" $kind $example) -}}
{{- else if not (has $kind $lasting) -}}
  {{- fail (printf "backup.volume has %q, which is no volume source that a pod can write to; use one of %s" $kind (join ", " $lasting)) -}}
{{- else if $source.readOnly -}}
  {{- fail (printf "the job cannot write to a read-only volume; remove backup.volume.%s.readOnly" $kind) -}}
{{- end -}}

{{- $args := list "export" "-A" "-f" "/backup" "--keep" (toString $keep) -}}
{{- if eq $kind "persistentVolumeClaim" -}}
  {{- if not (and (kindIs "string" $source.claimName) (regexMatch `^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$` $source.claimName)) -}}
    {{- fail (printf "backup.volume.persistentVolumeClaim.claimName must be the name of a claim in namespace %s, as a string" .Release.Namespace) -}}
  {{- end -}}
  {{- $args = concat $args (list "--exclude" (print .Release.Namespace "/" $source.claimName)) -}}
{{- else if eq $kind "hostPath" -}}
  {{- $path := toString $source.path | clean -}}
  {{- if not (isAbs $path) -}}
    {{- fail "backup.volume.hostPath.path must be an absolute path, such as /mnt/backups" -}}
  {{- end -}}
  {{- range fromJsonArray $roots -}}
    {{- if hasPrefix (print . "/") (print $path "/") -}}
      {{- fail (printf "backup.volume's path %q lies in the root %q, which is only for volumes; choose a directory outside the roots, best on another disk" $path .) -}}
    {{- end -}}
  {{- end -}}
  {{- /* `helm template` sees no node. */ -}}
  {{- if and (not $backup.nodeSelector) (gt (len ((lookup "v1" "Node" "" "").items | default list)) 1) -}}
    {{- fail "backup.volume is a hostPath, so each run could write to another node's disk; set backup.nodeSelector to {kubernetes.io/hostname: NODE}, or to {kubernetes.io/os: linux} if all nodes have the same storage there" -}}
  {{- end -}}
{{- end -}}

{{- /* The label differs from the agents', by which our commands, the DaemonSet and the PodMonitor select pods. */ -}}
{{- $name := "storage-provisioner-backup" -}}
{{- $labels := dict "app.kubernetes.io/name" $name | toJson -}}
{{- $namespace := toJson .Release.Namespace -}}
{{- $subjects := dict "kind" "ServiceAccount" "namespace" .Release.Namespace "name" $name | list | toJson }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: {{ $namespace }}, name: {{ $name }}, labels: {{ $labels }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ $labels }}}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, pods, nodes, namespaces, endpoints], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  # The command gets the agents' bindings to learn in which namespace the addon is.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [storage-provisioner-agent], verbs: [get]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], resourceNames: [storage-provisioner-reports], verbs: [get]}
  # This is for the claims that have the label storage-provisioner/backup=restart-pods.
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, labels: {{ $labels }}}
subjects: {{ $subjects }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
---
# The Role named view lists the agents' reports.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: kube-node-lease, name: {{ $name }}-view, labels: {{ $labels }}}
subjects: {{ $subjects }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: storage-provisioner-view}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: {{ $namespace }}, name: {{ $name }}-exec, labels: {{ $labels }}}
subjects: {{ $subjects }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: storage-provisioner-exec}
---
# RBAC cannot limit an exec to one command, or a right to some pods, so this policy confines the job's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/exec], operations: [CONNECT]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  matchConditions:
    - name: is-backup
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: roots, expression: {{ toJson $roots }}}
    - {name: command, expression: "dyn(object).?command.orValue([])"}
  validations:
    # A policy sees an exec's options, but not its pod. Kubernetes names a DaemonSet's pod with five of these
    # characters. They include no vowel, so a name such as storage-provisioner-debug does not fit.
    - message: the backup job may exec only in the agents' pods
      reason: Forbidden
      expression: >-
        request.operation != 'CONNECT' ||
        request.namespace == '{{ .Release.Namespace }}' &&
        request.name.matches('^storage-provisioner-[bcdfghjklmnpqrstvwxz2456789]{5}$') &&
        dyn(object).?container.orValue('') == 'storage-provisioner'
    # Another argument could be a flag, or lead the relay to a socket that is not the agent's. The first two words are
    # never roots, because checks.yaml refuses such roots.
    - message: the backup job may exec only /storage-provisioner relay, with the chart's roots as its arguments
      reason: Forbidden
      expression: >-
        request.operation != 'CONNECT' ||
        size(variables.command) > 2 && variables.command[0] == '/storage-provisioner' && variables.command[1] == 'relay' &&
        size(variables.command.filter(word, !(word in variables.roots))) == 2
    - message: the backup job may delete only a pod that has a claim, and a controller that creates it again
      reason: Forbidden
      expression: >-
        request.operation != 'DELETE' ||
        dyn(oldObject).spec.?volumes.orValue([]).exists(volume, has(volume.persistentVolumeClaim)) &&
        dyn(oldObject).metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {namespace: {{ $namespace }}, name: {{ $name }}, labels: {{ $labels }}}
spec:
  schedule: {{ toJson $schedule }}
  # Without a zone, the controller manager and kube-state-metrics would each use their own.
  timeZone: {{ $backup.timeZone | default "UTC" | toJson }}
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata: {labels: {{ $labels }}}
    spec:
      # Each try leaves a folder, and may restart pods.
      backoffLimit: 0
      # A run that hangs would keep all later ones from starting.
      activeDeadlineSeconds: {{ $backup.activeDeadlineSeconds | default 43200 | int }}
      template:
        metadata: {labels: {{ $labels }}}
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          {{- /* The agents tolerate every taint. With that, the scheduler could choose a node that is down. */}}
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - {key: node-role.kubernetes.io/master, operator: Exists}
            - {key: node.kubernetes.io/unschedulable, operator: Exists}
            {{- range $backup.tolerations }}
            - {{ toJson . }}
            {{- end }}
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions: [{key: kubernetes.io/os, operator: NotIn, values: [windows]}]
          {{- with $backup.nodeSelector }}
          nodeSelector: {{ toJson . }}
          {{- end }}
          {{- with .Values.imagePullSecrets }}
          imagePullSecrets: {{ toJson . }}
          {{- end }}
          containers:
            - name: backup
              image: {{ toJson .Values.image }}
              imagePullPolicy: IfNotPresent
              command: [/storage-provisioner]
              args: {{ toJson $args }}
              terminationMessagePolicy: FallbackToLogsOnError
              {{- with $backup.resources }}
              resources: {{ toJson . }}
              {{- end }}
              # A new directory or disk belongs to root. With fsGroup, the kubelet would open every archive to the group.
              securityContext:
                runAsUser: {{ $user }}
                runAsGroup: {{ $user }}
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                seccompProfile: {type: RuntimeDefault}
                {{- if eq $kind "hostPath" }}
                seLinuxOptions: {type: spc_t} # to write to a host path
                {{- end }}
                capabilities:
                  drop: [ALL]
                  {{- if eq $user 0 }}
                  add: [DAC_OVERRIDE] # to write to a directory that another user has created
                  {{- end }}
              volumeMounts: [{name: backup, mountPath: /backup}]
          volumes: [{{ set $volume "name" "backup" | toJson }}]
{{- end }}
