# Generated from deploy/charts/sluice-agent by "make generate". Do not edit.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
value: 1000000000
description: The agent has to be scheduled even when the nodes that it drains leave the cluster full.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-agent
  namespace: "sluice-system"
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluice-agent
  namespace: "sluice-system"
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
data:
  policy.yaml: |
    {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
rules:
# Cordon, taint and delete nodes.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
# Follow a node's pods, and delete them in a fallback.
- {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
# Set DisruptionTarget before such a delete.
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# Evict as soon as a PodDisruptionBudget (PDB) allows a disruption.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
# Wait for volumes to detach, and tell which of them tie a pod to its node.
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
# Tell whether a pod can safely be replaced first.
- {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list]}
# Notice that a workload which a drain waits for has been scaled down, and warn of a Job that an eviction would fail.
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
# Predict where pods would go. Without these, a prediction says what it could not take into account.
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, resourcequotas, namespaces], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets, deployments], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [create]}
# This namespace's UID identifies the cluster to the server.
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-agent}
subjects:
- kind: ServiceAccount
  name: sluice-agent
  namespace: "sluice-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-agent
  namespace: "sluice-system"
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
rules:
# Leader election. Kubernetes cannot limit "create" to one name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sluice-agent], verbs: [get, update, watch]}
# The policy's hourly counts. The agent makes this ConfigMap itself, so that no upgrade or sync resets it.
# It does so by server-side apply, for which "create" can be limited to one name.
- {apiGroups: [""], resources: [configmaps], resourceNames: [sluice-agent-counts], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-agent
  namespace: "sluice-system"
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sluice-agent}
subjects:
- kind: ServiceAccount
  name: sluice-agent
  namespace: "sluice-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-agent
  namespace: "sluice-system"
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: sluice-agent
      app.kubernetes.io/instance: "sluice-agent"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: sluice-agent
        app.kubernetes.io/name: sluice-agent
      annotations:
        prometheus.io/port: "7481"
        prometheus.io/scrape: "true"
    spec:
      enableServiceLinks: false # They would make SLUICE_* variables, which the program reads as flags.
      serviceAccountName: sluice-agent
      priorityClassName: sluice-agent
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: sluice-agent
            app.kubernetes.io/instance: "sluice-agent"
      nodeSelector:
        kubernetes.io/os: linux
      containers:
      - name: agent
        image: "sluice:v0.1.0"
        imagePullPolicy: IfNotPresent
        command: [/usr/bin/sluice-agent]
        # Settings are in the environment, so that "kubectl exec ... sluice-agent check" sees them too.
        env:
        - name: SLUICE_SERVER
          valueFrom: {secretKeyRef: {name: "sluice-agent", key: server}}
        - {name: SLUICE_TOKEN_FILE, value: /etc/sluice/token/token}
        - {name: SLUICE_POLICY, value: /etc/sluice/policy/policy.yaml}
        - {name: SLUICE_LEADER_ELECT, value: "true"}
        - {name: SLUICE_LEADER_ELECT_NAME, value: sluice-agent}
        - {name: SLUICE_LEADER_ELECT_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: SLUICE_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: SLUICE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        args:
        - --http-listen=:7481
        - --log-level=info
        - --log-format=json
        ports:
        - {name: http, containerPort: 7481}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: policy, mountPath: /etc/sluice/policy, readOnly: true}
        - {name: token, mountPath: /etc/sluice/token, readOnly: true}
      volumes:
      - {name: policy, configMap: {name: sluice-agent}}
      - {name: token, secret: {secretName: "sluice-agent", items: [{key: token, path: token}]}}
