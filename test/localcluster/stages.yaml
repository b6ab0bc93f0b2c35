# How kwok plays the kubelet. The sim/ annotations are explained in kubelet.go.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: node-up}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    # Only a node that has never reported, so that a test's NotReady stays.
    matchExpressions:
    - {key: '.status.conditions.[] | select(.type == "Ready") | .status', operator: NotIn, values: ["True", "False", "Unknown"]}
  next:
    statusTemplate: |
      conditions:
      - {type: Ready, status: "True", reason: KubeletReady, lastHeartbeatTime: {{ Now | Quote }}, lastTransitionTime: {{ Now | Quote }}}
      allocatable: {cpu: "1000", memory: 1Ti, pods: "20000"}
      capacity: {cpu: "1000", memory: 1Ti, pods: "20000"}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-up}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.phase, operator: In, values: [Pending]}
  delay:
    durationMilliseconds: 0
    durationFrom: {expressionFrom: '.metadata.annotations["sim/start"]'}
  next:
    statusTemplate: |
      {{ $ready := "True" }}
      {{ with .metadata.annotations }}{{ if index . "sim/unready" }}{{ $ready = "False" }}{{ end }}{{ end }}
      {{ $ip := PodIPWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace }}
      phase: Running
      startTime: {{ Now | Quote }}
      podIP: {{ $ip | Quote }}
      podIPs: [{ip: {{ $ip | Quote }}}]
      conditions:
      - {type: Ready, status: {{ $ready | Quote }}, lastTransitionTime: {{ Now | Quote }}}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-down}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
    - {key: .metadata.finalizers, operator: DoesNotExist}
    - {key: '.metadata.annotations["sim/kubelet"]', operator: DoesNotExist}
  delay:
    durationMilliseconds: 0
    durationFrom: {expressionFrom: '.metadata.annotations["sim/stop"]'}
  next: {delete: true}
---
# The Job controller keeps its finalizer on a pod until the pod has ended.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: job-pod-stopped}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
    - {key: '.metadata.finalizers.[]', operator: In, values: [batch.kubernetes.io/job-tracking]}
    - {key: .status.phase, operator: In, values: [Pending, Running]}
    - {key: '.metadata.annotations["sim/kubelet"]', operator: DoesNotExist}
  delay:
    durationMilliseconds: 0
    durationFrom: {expressionFrom: '.metadata.annotations["sim/stop"]'}
  next:
    statusTemplate: |
      phase: Failed
