{{- include "sluice-agent.checkTolerations" . }}
{{- if and .Values.server.plaintext (or .Values.server.name .Values.server.caSecret .Values.server.clientCertSecret) }}
{{- fail "server.plaintext cannot go with server.name, server.caSecret or server.clientCertSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sluice-agent.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "sluice-agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "sluice-agent.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.httpPort) }}
      annotations: {{- merge (dict) .Values.podAnnotations $scrape | toYaml | nindent 8 }}
    spec:
      enableServiceLinks: false # They would make SLUICE_* variables, which the program reads as flags.
      serviceAccountName: {{ include "sluice-agent.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | default (include "sluice-agent.name" .) }}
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
          matchLabels: {{- include "sluice-agent.selector" . | nindent 12 }}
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
      - name: agent
        image: {{ include "sluice-agent.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/bin/sluice-agent]
        # Settings are in the environment, so that "kubectl exec ... sluice-agent check" sees them too.
        env:
        - name: SLUICE_SERVER
          {{- if .Values.server.address }}
          value: {{ .Values.server.address | quote }}
          {{- else }}
          valueFrom: {secretKeyRef: {name: {{ .Values.tokenSecret | quote }}, key: server}}
          {{- end }}
        {{- with .Values.server.name }}
        - {name: SLUICE_SERVER_NAME, value: {{ quote . }}}
        {{- end }}
        {{- if .Values.server.plaintext }}
        - {name: SLUICE_PLAINTEXT, value: "true"}
        {{- end }}
        {{- if .Values.server.caSecret }}
        - {name: SLUICE_CA_FILE, value: /etc/sluice/ca/ca.crt}
        {{- end }}
        {{- if .Values.server.clientCertSecret }}
        - {name: SLUICE_CERT_FILE, value: /etc/sluice/client/tls.crt}
        - {name: SLUICE_KEY_FILE, value: /etc/sluice/client/tls.key}
        {{- end }}
        {{- with .Values.cluster }}
        - {name: SLUICE_CLUSTER, value: {{ quote . }}}
        {{- end }}
        - {name: SLUICE_TOKEN_FILE, value: /etc/sluice/token/token}
        - {name: SLUICE_POLICY, value: /etc/sluice/policy/policy.yaml}
        - {name: SLUICE_LEADER_ELECT, value: "true"}
        - {name: SLUICE_LEADER_ELECT_NAME, value: {{ include "sluice-agent.name" . }}}
        - {name: SLUICE_LEADER_ELECT_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: SLUICE_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: SLUICE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        args:
        - --http-listen={{ .Values.bindAddress }}:{{ .Values.httpPort }}
        - --log-level={{ .Values.log.level }}
        - --log-format={{ .Values.log.format }}
        {{- with .Values.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: http, containerPort: {{ .Values.httpPort }}}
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
        - {name: policy, mountPath: /etc/sluice/policy, readOnly: true}
        - {name: token, mountPath: /etc/sluice/token, readOnly: true}
        {{- if .Values.server.caSecret }}
        - {name: ca, mountPath: /etc/sluice/ca, readOnly: true}
        {{- end }}
        {{- if .Values.server.clientCertSecret }}
        - {name: client, mountPath: /etc/sluice/client, readOnly: true}
        {{- end }}
      volumes:
      - {name: policy, configMap: {name: {{ include "sluice-agent.name" . }}}}
      - {name: token, secret: {secretName: {{ .Values.tokenSecret | quote }}, items: [{key: token, path: token}]}}
      {{- with .Values.server.caSecret }}
      - {name: ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
      {{- end }}
      {{- with .Values.server.clientCertSecret }}
      - {name: client, secret: {secretName: {{ quote . }}}}
      {{- end }}
