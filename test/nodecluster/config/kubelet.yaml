apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: nodecluster://$NAME
containerRuntimeEndpoint: unix:///var/lib/containerd.sock
staticPodPath: /var/lib/manifests
volumePluginDir: /var/lib/volume-plugins

# Only the cluster's own networks reach the kubelet, and they have no DNS.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
resolvConf: ""
makeIPTablesUtilChains: false

# With this gate the kubelet carries on when it may not raise its own limits.
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0

# Memory, swap and disk are the host's. How full they are must not evict a pod,
# or remove an image that cannot be pulled again.
failSwapOn: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 10Mi}
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
