apiVersion: v2
name: sluice-agent
description: Drains, taints and deletes this cluster's nodes for a remote control plane
type: application
version: 0.1.0
appVersion: v0.1.0
