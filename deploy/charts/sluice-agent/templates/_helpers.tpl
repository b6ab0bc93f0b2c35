{{- define "sluice-agent.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "sluice-agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* A version may hold a "+", as those that Flux sets do. Neither a label nor an image tag may. */}}
{{- define "sluice-agent.labels" -}}
{{ include "sluice-agent.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." }}
{{- end -}}

{{- define "sluice-agent.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default (.Chart.AppVersion | replace "+" "_") }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{- define "sluice-agent.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "sluice-agent.name" .) }}
{{- end -}}

{{- define "sluice-agent.subjects" -}}
- kind: ServiceAccount
  name: {{ include "sluice-agent.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{/* An agent that tolerates the cordon is put back on the node that it has just left. */}}
{{- define "sluice-agent.checkTolerations" -}}
{{- range .Values.tolerations -}}
{{- if and (has (.key | default "") (list "" "node.kubernetes.io/unschedulable")) (has (.effect | default "") (list "" "NoSchedule")) -}}
{{- fail "tolerations: the agent must not tolerate the cordon; give each toleration a key other than node.kubernetes.io/unschedulable" -}}
{{- end -}}
{{- end -}}
{{- end -}}
