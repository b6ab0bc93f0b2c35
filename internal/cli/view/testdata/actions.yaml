# Sample Actions by name. The first four are snapshots of one drain.
pending: &drain
  id: 3f2a9c1e-7b1d-4c0a-9e55-0d6f1a2b3c4d
  cluster: prod
  spec: {nodeName: worker-1, note: kernel upgrade, drainNode: {}}
  status: {state: STATE_PENDING}
  createdBy: autoscaler
  createTime: "2000-01-01T00:00:00Z"
held:
  <<: *drain
  attempts: 2
  startTime: "2000-01-01T00:00:20Z"
  status: &held
    state: STATE_RUNNING
    reason: REASON_DISRUPTION_BUDGET
    message: 4 pods remain
    nodeUid: u1
    cordoned: true
    counts: {remaining: 4, evicted: 1, left: 1}
    warnings: [shop/cache-0 loses its emptyDir data]
    pods:
      - &db {namespace: shop, name: db-0, outcome: OUTCOME_BLOCKED, reason: REASON_DISRUPTION_BUDGET, blockedBy: [db],
             message: is under a PDB that allows no disruption, remedy: "add a replica, or set replace_first", since: "2000-01-01T00:00:20Z"}
      - {<<: *db, name: db-1}
      - {namespace: shop, name: a-deployment-with-a-very-long-name-6d4cf56db6-x7k2p, outcome: OUTCOME_WAITING,
         reason: REASON_DISRUPTION_BUDGET, blockedBy: [web], since: "2000-01-01T00:00:31Z"}
      - {namespace: shop, name: queue-0, outcome: OUTCOME_TERMINATING, reason: REASON_TERMINATING, since: "2000-01-01T00:00:38Z"}
      - &cache {namespace: shop, name: cache-0, outcome: OUTCOME_LOST, reason: REASON_LOCAL_DATA}
      - &logs {namespace: kube-system, name: logs-9xk2m, outcome: OUTCOME_LEFT, reason: REASON_DAEMON_SET}
blocked:
  <<: *drain
  status: {<<: *held, state: STATE_FAILED, message: timed out after 10m with 4 pods on the node}
drained:
  <<: *drain
  startTime: "2000-01-01T00:00:20Z"
  finishTime: "2000-01-01T00:00:47.25Z"
  status:
    state: STATE_SUCCEEDED
    message: drained
    cordoned: true
    safeToPowerOff: true
    counts: {evicted: 3, deleted: 1, forceDeleted: 1, left: 1}
    pods:
      - {<<: *db, outcome: OUTCOME_FORCE_DELETED}
      - {<<: *db, name: db-1, outcome: OUTCOME_DELETED}
      - {namespace: shop, name: queue-0, outcome: OUTCOME_EVICTED}
      - *cache
      - *logs
left:
  <<: *drain
  id: another-backend-17
  status:
    state: STATE_SUCCEEDED
    message: 1 workload pod stays on the node
    counts: {left: 1}
    pods: [{namespace: shop, name: pinned, outcome: OUTCOME_LEFT, reason: REASON_OPTED_OUT, blockedBy: [sluice/drain]}]
dryRun:
  <<: *drain
  id: 5be0d7a2-0c3e-4f7d-8a11-6e5d4c3b2a19
  spec: {nodeName: worker-1, dryRun: true, drainNode: {}}
  status: {<<: *held, state: STATE_FAILED, message: 2 pods would block the drain, counts: {remaining: 9}}
pool:
  <<: *drain
  id: 81c4f0b9-55aa-4e21-b3c7-9f8e7d6c5b4a
  spec: {drainPool: {nodeSelector: pool=blue, maxUnavailable: "1"}}
  status:
    state: STATE_SUCCEEDED
    nodes:
      - {name: worker-1, state: STATE_SUCCEEDED, safeToPowerOff: true, counts: {evicted: 12}}
      - {name: worker-2, state: STATE_SKIPPED, reason: REASON_NO_ROOM}
failedPool:
  <<: *drain
  spec: {drainPool: {nodeSelector: pool=blue, maxUnavailable: "3"}}
  status:
    state: STATE_FAILED
    reason: REASON_DISRUPTION_BUDGET
    message: drained 1 of this round's 3 nodes; 0 more were passed over
    counts: {remaining: 1, evicted: 12, left: 1}
    nodes:
      - {name: &long ip-10-0-112-234.eu-west-1.compute.internal, state: STATE_FAILED, reason: REASON_DISRUPTION_BUDGET,
         message: timed out after 10m, counts: {remaining: 1, evicted: 3, left: 1}}
      - {name: worker-2, state: STATE_FAILED, reason: REASON_VOLUME_ATTACHED, message: a volume is still attached}
      - {name: worker-3, state: STATE_SUCCEEDED, safeToPowerOff: true, counts: {evicted: 9}}
    pods:
      - {<<: *db, name: a-deployment-with-a-very-long-name-6d4cf56db6-x7k2p, nodeName: *long}
      - {<<: *logs, nodeName: *long}
missing:
  <<: *drain
  id: c09d11e7-1234-4abc-8def-001122334455
  spec: {nodeName: worker-9, deleteNode: {}}
  status: {state: STATE_SKIPPED, reason: REASON_NODE_NOT_FOUND, message: there is no node worker-9}
untainted:
  <<: *drain
  id: e7716b30-9876-4cba-9fed-554433221100
  spec: {nodeName: worker-2, taintNode: {remove: [{key: old}]}}
  status: {state: STATE_SUCCEEDED}
stillCordoned:
  <<: *drain
  id: f4a81c55-2468-4ace-b135-79bdf02468ac
  spec: {nodeName: worker-2, uncordonNode: {}}
  status: {state: STATE_SUCCEEDED, cordoned: true}

listing:
  spec: {inspectNodes: {removable: true}}
  status:
    state: STATE_SUCCEEDED
    nodePage:
      allowance: {unavailableNodes: 2, nodesLeft: 1}
      removableTogether: [worker-1]
      notModeled: [pods of the scheduler volcano]
      nodes:
        - {name: worker-1, ready: true, readyStatus: "True", createTime: "1999-12-01T00:00:00Z", kubeletVersion: v1.34.1, pods: 5, workloadPods: 3,
           allocatable: {cpu: 4000, memory: 1000}, requested: {cpu: 1000, memory: 333}, labels: {topology.kubernetes.io/zone: a},
           providerId: "aws:///a/i-1", bootId: 7c1e, removability: {removable: true}}
        - {name: worker-2, readyStatus: Unknown, cordoned: true, cordonedBy: sluice, cordonAction: 3f2a9c41-0000-4000-8000-000000000000,
           taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}, {key: a, value: b, effect: NoSchedule}],
           removability: {reason: REASON_LOCAL_DATA, blocker: shop/cache has an emptyDir volume, remedy: drain without protect_local_data}}
        - {name: worker-3, readyStatus: "True", removability: {removable: true}}

plan:
  spec: {planRemoval: {nodes: [worker-1, worker-2]}}
  status:
    state: STATE_FAILED
    reason: REASON_DISRUPTION_BUDGET
    warnings: [a Job would fail for good]
    nodes:
      - {name: worker-1, state: STATE_SUCCEEDED, counts: {evicted: 2}}
      - {name: worker-2, state: STATE_FAILED, reason: REASON_DISRUPTION_BUDGET, counts: {remaining: 1}}
    pods:
      - {namespace: shop, name: db-0, nodeName: worker-2, outcome: OUTCOME_BLOCKED, reason: REASON_DISRUPTION_BUDGET,
         message: is held by PodDisruptionBudget db, remedy: add a replica}
      - {namespace: shop, name: web-1, nodeName: worker-1, outcome: OUTCOME_WAITING, reason: REASON_DISRUPTION_BUDGET}
      - {namespace: shop, name: cache, nodeName: worker-1, outcome: OUTCOME_LOST, reason: REASON_LOCAL_DATA, message: loses its emptyDir data}
    plan:
      moveCount: 3
      unschedulableCount: 1
      moves:
        - {namespace: shop, name: cache, fromNode: worker-1, obstacle: 9 nodes lack free CPU}
        - {namespace: shop, name: web-1, fromNode: worker-1, toNode: worker-7, preempts: [default/placeholder]}
      outages: [{namespace: shop, kind: ReplicaSet, name: cache-5d, lasting: true}]
      missingCapacity: {cpu: 1500, memory: 2147483648}
      notModeled: [pods of the scheduler volcano]

unschedulable:
  id: b71d
  spec: {providerId: "aws:///a/i-1", drainNode: {}}
  status:
    state: STATE_RUNNING
    reason: REASON_DISRUPTION_BUDGET
    nodeName: worker-1
    unschedulable: {count: 2, example: shop/web-9, message: "0/3 nodes are available: 3 Insufficient cpu"}
