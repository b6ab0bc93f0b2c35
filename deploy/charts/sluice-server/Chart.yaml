apiVersion: v2
name: sluice-server
description: Queues node actions for a fleet of Sluice agents
type: application
version: 0.1.0
appVersion: v0.1.0
