{{- if and (gt (int .Values.replicas) 1) (not .Values.database.urlSecret) }}
{{- fail "replicas: SQLite serves one replica; set database.urlSecret to use PostgreSQL" }}
{{- end }}
{{- if and .Values.tls.plaintext .Values.tls.clientCASecret }}
{{- fail "tls.plaintext cannot go with tls.clientCASecret" }}
{{- end }}
{{- $webPort := include "sluice-server.webPort" . }}
{{- if has $webPort (list .Values.grpcPort .Values.httpPort .Values.service.port | toStrings) }}
{{- fail "web.port must differ from grpcPort, httpPort and service.port" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sluice-server.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-server.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not .Values.database.urlSecret }}
  strategy: {type: Recreate} # One process at a time owns the SQLite file.
  {{- end }}
  selector:
    matchLabels: {{- include "sluice-server.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "sluice-server.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.httpPort) }}
      annotations: {{- merge (dict) .Values.podAnnotations $scrape | toYaml | nindent 8 }}
    spec:
      enableServiceLinks: false # They would make SLUICE_* variables, which the program reads as flags.
      automountServiceAccountToken: false # The server never calls Kubernetes.
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not .Values.platformAssignsUser }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "sluice-server.selector" . | nindent 12 }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
      - name: server
        image: {{ include "sluice-server.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/bin/sluice-server]
        env:
        - name: SLUICE_DATABASE
          {{- with .Values.database.urlSecret }}
          valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
          {{- else }}
          value: /var/lib/sluice/sluice.db
          {{- end }}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        args:
        - --listen={{ .Values.bindAddress }}:{{ .Values.grpcPort }}
        - --http-listen={{ .Values.bindAddress }}:{{ .Values.httpPort }}
        {{- if $webPort }}
        - --web-listen={{ .Values.bindAddress }}:{{ $webPort }}
        {{- end }}
        - --admin-token-file=/etc/sluice/admin/token
        {{- if .Values.tls.plaintext }}
        - --plaintext
        {{- else }}
        - --tls-cert-file=/etc/sluice/tls/tls.crt
        - --tls-key-file=/etc/sluice/tls/tls.key
        {{- end }}
        {{- if .Values.tls.clientCASecret }}
        - --client-ca-file=/etc/sluice/client-ca/ca.crt
        {{- end }}
        - --log-level={{ .Values.log.level }}
        - --log-format={{ .Values.log.format }}
        {{- with .Values.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: grpc, containerPort: {{ .Values.grpcPort }}}
        - {name: http, containerPort: {{ .Values.httpPort }}}
        {{- if $webPort }}
        - {name: web, containerPort: {{ $webPort }}}
        {{- end }}
        # Leaves time for a migration of the database.
        startupProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 2
          failureThreshold: 300
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: admin, mountPath: /etc/sluice/admin, readOnly: true}
        {{- if not .Values.tls.plaintext }}
        - {name: tls, mountPath: /etc/sluice/tls, readOnly: true}
        {{- end }}
        {{- if .Values.tls.clientCASecret }}
        - {name: client-ca, mountPath: /etc/sluice/client-ca, readOnly: true}
        {{- end }}
        {{- if not .Values.database.urlSecret }}
        - {name: data, mountPath: /var/lib/sluice}
        - {name: tmp, mountPath: /tmp}
        {{- end }}
      volumes:
      - {name: admin, secret: {secretName: {{ .Values.adminTokenSecret | quote }}, items: [{key: token, path: token}]}}
      {{- if not .Values.tls.plaintext }}
      - {name: tls, secret: {secretName: {{ .Values.tls.secret | quote }}}}
      {{- end }}
      {{- with .Values.tls.clientCASecret }}
      - {name: client-ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
      {{- end }}
      {{- if not .Values.database.urlSecret }}
      - {name: data, persistentVolumeClaim: {claimName: {{ include "sluice-server.name" . }}}}
      - {name: tmp, emptyDir: {}} # For SQLite's large sorts.
      {{- end }}
