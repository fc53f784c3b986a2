{{- define "cni-ledger.name" -}}
{{ .Values.nameOverride | default "cni-ledger" }}
{{- end }}

{{- define "cni-ledger.labels" -}}
app.kubernetes.io/name: {{ include "cni-ledger.name" . }}
{{- end }}

{{- define "cni-ledger.metadata" -}}
name: {{ include "cni-ledger.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "cni-ledger.labels" . | nindent 2 }}
{{- end }}

{{- define "cni-ledger.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The directories are variables, so that a command in `kubectl exec` has them too. */}}
{{- define "cni-ledger.directories" -}}
{{- $preset := get (.Files.Get "files/presets.yaml" | fromYaml) .Values.preset | default dict }}
{{- range $name, $dir := dict "BIN" (.Values.binDir | default $preset.binDir) "CONF" (.Values.confDir | default $preset.confDir) "DATA" .Values.dataDir "RUN" .Values.runDir }}
{{- if $dir }}
- {name: CNI_LEDGER_{{ $name }}_DIR, value: {{ $dir | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "cni-ledger.placement" -}}
{{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
