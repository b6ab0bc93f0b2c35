# kubectl apply -k deploy/agent; see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- agent.yaml
# Lets the agent patch pods and list NetworkPolicies, which only drains with replace-first need.
# - replace-first.yaml
images:
- name: sluice
  newName: sluice # Where you pushed the image.
