# The routes of the JSON API. They are here, and not in the protos, so that the protos import nothing.
# After a change, run "make generate" and correct the table in docs/http.md.
#
# A POST takes the request's other fields as its body. A GET or a DELETE takes them in its query.
type: google.api.Service
config_version: 3

http:
  rules:
    - selector: sluice.v1.OperatorService.CreateAction
      post: /v1/clusters/{cluster}/actions
      body: "*"
    - selector: sluice.v1.OperatorService.GetAction
      get: /v1/actions/{id}
    - selector: sluice.v1.OperatorService.ListActions
      get: /v1/clusters/{cluster}/actions
    - selector: sluice.v1.OperatorService.CancelAction
      post: /v1/actions/{id}:cancel
      body: "*"
    - selector: sluice.v1.OperatorService.WatchActions
      get: /v1/actions/{id}:watch
      additional_bindings:
        - get: /v1/clusters/{cluster}/actions:watch
    - selector: sluice.v1.OperatorService.InspectNodes
      get: /v1/clusters/{cluster}/nodes
    - selector: sluice.v1.OperatorService.PlanRemoval
      post: /v1/clusters/{cluster}/nodes:planRemoval
      body: "*"

    - selector: sluice.v1.FleetService.GetOverview
      get: /v1/overview
    - selector: sluice.v1.FleetService.ListFleetActions
      get: /v1/actions
    - selector: sluice.v1.FleetService.WatchFleetActions
      get: /v1/actions:watch
    - selector: sluice.v1.FleetService.CancelFleetActions
      post: /v1/actions:cancel
      body: "*"
    - selector: sluice.v1.FleetService.PauseClusters
      post: /v1/clusters:pause
      body: "*"
    - selector: sluice.v1.FleetService.ResumeClusters
      post: /v1/clusters:resume
      body: "*"
    - selector: sluice.v1.FleetService.GetCluster
      get: /v1/clusters/{name}
    - selector: sluice.v1.FleetService.LabelCluster
      post: /v1/clusters/{name}:label
      body: "*"
    - selector: sluice.v1.FleetService.GetCaller
      get: /v1/caller

    - selector: sluice.v1.RolloutService.CreateRollout
      post: /v1/rollouts
      body: "*"
    - selector: sluice.v1.RolloutService.PlanRollout
      post: /v1/rollouts:plan
      body: "*"
    - selector: sluice.v1.RolloutService.GetRollout
      get: /v1/rollouts/{id}
    - selector: sluice.v1.RolloutService.ListRollouts
      get: /v1/rollouts
    - selector: sluice.v1.RolloutService.WatchRollout
      get: /v1/rollouts/{id}:watch
    - selector: sluice.v1.RolloutService.PauseRollout
      post: /v1/rollouts/{id}:pause
      body: "*"
    - selector: sluice.v1.RolloutService.ResumeRollout
      post: /v1/rollouts/{id}:resume
      body: "*"
    - selector: sluice.v1.RolloutService.AbortRollout
      post: /v1/rollouts/{id}:abort
      body: "*"
    - selector: sluice.v1.RolloutService.PollTasks
      post: /v1/tasks:poll
      body: "*"
    - selector: sluice.v1.RolloutService.RenewTask
      post: /v1/tasks/{id}:renew
      body: "*"
    - selector: sluice.v1.RolloutService.FinishTask
      post: /v1/tasks/{id}:finish
      body: "*"

    - selector: sluice.v1.AdminService.CreateCluster
      post: /v1/clusters
      body: "*"
    - selector: sluice.v1.AdminService.ListClusters
      get: /v1/clusters
    - selector: sluice.v1.AdminService.DeleteCluster
      delete: /v1/clusters/{name}
    - selector: sluice.v1.AdminService.CreateToken
      post: /v1/tokens
      body: "*"
    - selector: sluice.v1.AdminService.ListTokens
      get: /v1/tokens
    - selector: sluice.v1.AdminService.RotateToken
      post: /v1/tokens/{id}:rotate
      body: "*"
    - selector: sluice.v1.AdminService.RevokeToken
      post: /v1/tokens/{id}:revoke
      body: "*"

    - selector: sluice.v1.WebhookService.CreateWebhook
      post: /v1/webhooks
      body: "*"
    - selector: sluice.v1.WebhookService.ListWebhooks
      get: /v1/webhooks
    - selector: sluice.v1.WebhookService.DeleteWebhook
      delete: /v1/webhooks/{id}
