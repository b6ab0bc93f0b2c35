{{- if not .Values.database.urlSecret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "sluice-server.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-server.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # It holds every cluster's token.
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.database.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.database.volume.size | quote }}}
{{- end }}
