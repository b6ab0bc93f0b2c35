image:
  # Where you pushed the image that "make image" builds.
  repository: sluice
  # Empty: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

server:
  # host:port of the ActionService. Empty: the key "server" of tokenSecret.
  address: ""
  # The name to expect in its certificate, if that is not the host.
  name: ""
  # A Secret whose "ca.crt" signed that certificate. Empty: the public roots.
  caSecret: ""
  # A Secret with "tls.crt" and "tls.key", if the server wants a client certificate.
  clientCertSecret: ""
  # No TLS at all: only behind a service mesh that adds it.
  plaintext: false

# An existing Secret whose key "token" holds the agent's token. A new token is
# picked up with no restart.
tokenSecret: sluice-agent

# The cluster's name at the server. Empty: whichever the token is for.
cluster: ""

# What the server may have the agent do in this cluster; see docs/policy.md. Changes apply with no restart.
policy: {}

rbac:
  create: true
  # Grants "patch" on all pods and "list" on NetworkPolicies, which only drains with replace-first need.
  replaceFirst: false

serviceAccount:
  create: true
  # Empty: named after the release.
  name: ""

# One leads; the others stand by.
replicas: 2

# Empty: the chart makes a class of its own, above ordinary workloads.
priorityClassName: ""

# The limit is enough for 5,000 nodes and 150,000 pods. "Memory limits" in docs/install.md says when to raise either.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}

log:
  level: info
  format: json

# Empty: every address of the pod.
bindAddress: ""
# Serves the probes and /metrics.
httpPort: 7481

# For example [--max-actions=50].
extraArgs: []
# For example HTTPS_PROXY, with the API server's address in NO_PROXY.
extraEnv: []

# Leaves runAsUser, runAsGroup and fsGroup out of the pod. Set it on OpenShift, whose
# restricted security context constraint (SCC) assigns the IDs and refuses fixed ones.
platformAssignsUser: false

podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
# A toleration that matches the cordon's taint (node.kubernetes.io/unschedulable) is refused.
tolerations: []
