{{- define "sluice-server.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "sluice-server.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* A version may hold a "+", as those that Flux sets do. Neither a label nor an image tag may. */}}
{{- define "sluice-server.labels" -}}
{{ include "sluice-server.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." }}
{{- end -}}

{{- define "sluice-server.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default (.Chart.AppVersion | replace "+" "_") }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{/* Empty unless it is enabled. After an upgrade with --reuse-values, any of the values under "web" may be missing. */}}
{{- define "sluice-server.webPort" -}}
{{- if (.Values.web).enabled }}{{ .Values.web.port | default 7444 }}{{ end -}}
{{- end -}}
