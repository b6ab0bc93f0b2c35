# Prometheus rules; docs/monitoring.md says what to do about each alert.
groups:
- name: sluice-agent
  rules:
  - alert: SluiceDrainStuck
    # Half of the default timeout, so there is still time to help.
    expr: sum without (reason) (sluice_agent_blocked_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} pods are blocking a drain.'
      description: '"sluice list" shows the action, and "sluice get ID" what blocks each pod.'
  - alert: SluiceForceUsed
    expr: increase(sluice_agent_pods_removed_total{how="force_deleted"}[15m]) > 0
    labels: {severity: warning}
    annotations:
      summary: Pods were removed with no grace period.
      description: Their containers may still run. Make sure that the machine is off.
  - alert: SluiceBudgetBypassed
    expr: increase(sluice_agent_pods_removed_total{how="deleted"}[15m]) > 0
    labels: {severity: info}
    annotations:
      summary: Pods were deleted instead of evicted.
      description: An action asked for a fallback, which bypasses PodDisruptionBudgets (PDBs).
  - alert: SluiceAgentLinkDown
    expr: sluice_agent_link_up == 0 and sluice_agent_leader == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The leading agent gets no answer from its server.
      description: Run "sluice-agent check" in its pod.

- name: sluice-server
  rules:
  - alert: SluiceAgentSilent
    expr: time() - max by (cluster) (sluice_server_agent_last_seen_timestamp_seconds) > 300
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: 'The agent of {{ $labels.cluster }} has been silent for {{ $value | humanizeDuration }}.'
      description: Its actions wait, and expire if it does not return.
  - alert: SluiceActionsWaiting
    expr: max(sluice_server_queue_oldest_age_seconds{state="pending"}) > 1800
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: 'An action has been waiting for {{ $value | humanizeDuration }}.'
      description: Its cluster is paused, its agent is silent or has no free slot, or an earlier action on the same node has not finished.
  - alert: SluiceRolloutPaused
    expr: max(sluice_server_rollouts_paused_with_failures) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} rollouts are paused, with nodes that have failed.'
      description: '"sluice rollout list" shows which, and "sluice rollout status ID" why.'
  - alert: SluiceClustersPaused
    expr: max(sluice_server_paused_clusters) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} clusters are paused, and some have been for an hour. No new drain starts in them, not even for a spot notice.'
      description: '"sluice stuck -A" shows who paused them, and why.'
  - alert: SluiceWebhookFailing
    expr: max(sluice_server_webhook_oldest_event_age_seconds) > 900
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: 'An event has been waiting for a webhook for {{ $value | humanizeDuration }}.'
      description: '"sluice webhook list" shows which webhook, and its last error.'
  - alert: SluiceWebhookEventsDropped
    expr: sum(increase(sluice_server_webhook_events_dropped_total[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: The server has given up on events that a webhook did not accept.
      description: '"sluice webhook list" shows which webhook. Its receiver has missed them for good.'
  - alert: SluiceDatabaseDown
    expr: sluice_server_database_up == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The server cannot read its database.
      description: No action can be created, delivered or finished.
