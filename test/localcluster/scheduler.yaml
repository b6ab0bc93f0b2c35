apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: kube-scheduler.kubeconfig, qps: 500, burst: 1000}
leaderElection: {leaderElect: false}
# With these two, a pod goes to the node that it prefers whenever that node can
# take it. That is how a test places a workload and still lets it move.
percentageOfNodesToScore: 100
profiles:
- schedulerName: default-scheduler
  plugins:
    multiPoint:
      enabled: [{name: NodeAffinity, weight: 100}]
