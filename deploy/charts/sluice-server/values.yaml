image:
  # Where you pushed the image that "make image" builds.
  repository: sluice
  # Empty: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

tls:
  # An existing Secret with "tls.crt" and "tls.key". A renewal is picked up with no restart.
  secret: sluice-server-tls
  # A Secret whose "ca.crt" must have signed every client's certificate. Empty: tokens alone.
  clientCASecret: ""
  # No TLS at all: only behind a proxy that adds it.
  plaintext: false

# An existing Secret whose key "token" holds the first admin token.
adminTokenSecret: sluice-server-admin

database:
  # A Secret whose key "url" holds a postgres:// URL. Empty: SQLite, on the volume below.
  urlSecret: ""
  volume:
    size: 10Gi
    # Empty: the cluster's default.
    storageClass: ""

# More than one needs PostgreSQL.
replicas: 1

service:
  type: ClusterIP
  port: 7443
  annotations: {}

# The console and the JSON API, with the same TLS and tokens as gRPC.
web:
  enabled: false
  # On the pod, and on the Service above.
  port: 7444
  ingress:
    # Empty: no Ingress.
    host: ""
    # Empty: the cluster's default.
    className: ""
    # A TLS Secret for the host. Empty: the controller's default certificate.
    tlsSecret: ""
    # Unless tls.plaintext is set, these must tell the controller to reach the server over HTTPS.
    annotations: {}

priorityClassName: ""

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}

log:
  level: info
  format: json

# Empty: every address of the pod.
bindAddress: ""
grpcPort: 7443
# Serves the probes and /metrics.
httpPort: 7480

# For example [--retention=168h].
extraArgs: []
extraEnv: []

# Leaves runAsUser, runAsGroup and fsGroup out of the pod. Set it on OpenShift, whose
# restricted security context constraint (SCC) assigns the IDs and refuses fixed ones.
platformAssignsUser: false

podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
tolerations: []
