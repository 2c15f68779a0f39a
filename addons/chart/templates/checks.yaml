{{- /* These values would keep every agent from starting, so they are refused before anything is installed. */ -}}
{{- $directories := include "storage-provisioner.roots" . | fromJsonArray -}}
{{- with .Values.sharedRoot }}{{ $directories = append $directories . }}{{ end -}}
{{- $ourNames := `^(k8s\.io/minikube-hostpath|(local|sized|shared)\.storage-provisioner)$` -}}
{{- $checked := list -}}
{{- range $directories -}}
  {{- $directory := clean . -}}
  {{- if or (not (isAbs .)) (eq $directory "/") (ne . (trim .)) (contains ",/" .) (regexMatch `[^\pL\pM\pN\pP\pS ]` .) -}}
    {{- fail (printf "the root %q must be one absolute path with no stray space, such as /var/lib/storage-provisioner" .) -}}
  {{- end -}}
  {{- if or (regexMatch "^/(storage-provisioner|dev|etc|proc|sys)(/|$)|^/var(/run)?$" $directory) (and $.Values.sizedVolumes (regexMatch "^/host(/|$)" $directory)) -}}
    {{- fail (printf "the root %q would cover a directory that the agent's container needs; choose another, such as /var/lib/storage-provisioner" .) -}}
  {{- end -}}
  {{- range $checked -}}
    {{- if or (hasPrefix (print . "/") (print $directory "/")) (hasPrefix (print $directory "/") .) -}}
      {{- fail (printf "the root %q overlaps the root %q; each root must be a directory of its own" $directory .) -}}
    {{- end -}}
  {{- end -}}
  {{- $checked = append $checked $directory -}}
{{- end -}}
{{- range $name, $root := .Values.classRoots -}}
  {{- if not (has (clean $root) $checked) -}}
    {{- fail (printf "classRoots gives %s the directory %q; add that directory to roots" $name $root) -}}
  {{- end -}}
{{- end -}}
{{- /* These values would leave existing volumes without an agent. `helm template` sees no PV. */ -}}
{{- range (lookup "v1" "PersistentVolume" "" "").items -}}
  {{- $annotations := .metadata.annotations | default dict -}}
  {{- $provisioner := get $annotations "pv.kubernetes.io/provisioned-by" -}}
  {{- $root := get $annotations "storage-provisioner/root" -}}
  {{- if and (not $root) (dig "spec" "hostPath" "path" "" . | hasPrefix "/tmp/hostpath-provisioner/") -}}
    {{- $root = "/tmp/hostpath-provisioner" -}}
  {{- end -}}
  {{- $served := or (regexMatch $ourNames $provisioner) (has $provisioner ($.Values.alsoServe | default list)) -}}
  {{- if and (eq $provisioner "sized.storage-provisioner") (not $.Values.sizedVolumes) -}}
    {{- fail (printf "PV %s is a sized volume, which only agents with sizedVolumes can mount; set sizedVolumes=true, or first clone each sized claim into the class local, and delete those claims and their PVs" .metadata.name) -}}
  {{- else if not (and $served $root) -}}
  {{- else if hasKey $annotations "storage-provisioner/shared" -}}
    {{- if ne $root (clean ($.Values.sharedRoot | default "")) -}}
      {{- fail (printf "PV %s lies in the shared root %q; set sharedRoot to that directory, or first export the volumes that you need from it, and delete their claims" .metadata.name $root) -}}
    {{- end -}}
  {{- else if not (has $root $checked) -}}
    {{- fail (printf "PV %s lies in the root %q, where no agent would reclaim it; add that directory to roots" .metadata.name $root) -}}
  {{- end -}}
{{- end -}}
{{- if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" -}}
  {{- range (lookup "snapshot.storage.k8s.io/v1" "VolumeSnapshotContent" "" "").items -}}
    {{- $served := or (regexMatch $ourNames .spec.driver) (has .spec.driver ($.Values.alsoServe | default list)) -}}
    {{- if and (has "storage-provisioner/reclaim" (.metadata.finalizers | default list)) (not (and $served $.Values.volumeSnapshots)) -}}
      {{- fail (printf "no agent would let the VolumeSnapshotContent %s be deleted; set volumeSnapshots=true and keep its driver in alsoServe, or first delete it and its VolumeSnapshot" .metadata.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range .Values.alsoServe -}}
  {{- if or (regexMatch $ourNames .) (hasPrefix "kubernetes.io/" .) -}}
    {{- fail (printf "alsoServe has %s, which is either served anyway or built into Kubernetes; remove it" .) -}}
  {{- end -}}
{{- end -}}
{{- if and .Values.sizedVolumes .Values.noMountPropagation -}}
  {{- fail "sized volumes need mount propagation; run `mount --make-rshared /` on each node, now and at each boot, and set noMountPropagation=false" -}}
{{- end -}}
{{- if hasKey (.Values.podLabels | default dict) "app.kubernetes.io/name" -}}
  {{- fail "podLabels has app.kubernetes.io/name, by which the DaemonSet and our commands find the agents; remove that label" -}}
{{- end -}}
{{- if gt (include "storage-provisioner.port" . | atoi) 65535 -}}
  {{- fail "the port in listen must be at most 65535, as in :9810" -}}
{{- end -}}
{{- if and .Values.podMonitor.enabled (not (regexMatch `^(0\.0\.0\.0|\[::\])?:0*[1-9]` (.Values.listen | default ""))) -}}
  {{- fail "podMonitor.enabled needs a port that Prometheus can reach on every node; add --set listen=:9810" -}}
{{- end -}}
