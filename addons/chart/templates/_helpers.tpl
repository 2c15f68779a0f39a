{{/* The roots, as a JSON list. */}}
{{- define "storage-provisioner.roots" -}}
{{- .Values.roots | default (list (include "storage-provisioner.defaultRoot" .)) | toJson -}}
{{- end -}}

{{/* The roots and then the shared root, as a JSON list of clean paths. */}}
{{- define "storage-provisioner.directories" -}}
{{- $all := list -}}
{{- range append (include "storage-provisioner.roots" . | fromJsonArray) .Values.sharedRoot | compact -}}
{{- $all = append $all (clean .) -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{/* The port of listen, or 0. */}}
{{- define "storage-provisioner.port" -}}
{{- .Values.listen | default "" | splitList ":" | last | atoi -}}
{{- end -}}

{{/* A value, escaped for the inside of a string in double quotes. */}}
{{- define "storage-provisioner.text" -}}
{{- toJson . | trimPrefix `"` | trimSuffix `"` -}}
{{- end -}}

{{/* The same for a container's argument. In it, Kubernetes takes $(NAME) for a variable and $$ for a dollar sign. */}}
{{- define "storage-provisioner.arg" -}}
{{- replace "$" "$$" . | include "storage-provisioner.text" -}}
{{- end -}}
