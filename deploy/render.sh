#!/bin/sh
# Renders the agent's chart into the plain manifests, in the given directory.
set -eu
chart="$(dirname "$0")/charts/sluice-agent"
out=$1

render() {
	manifests=$(helm template sluice-agent "$chart" --namespace sluice-system "$@")
	echo '# Generated from deploy/charts/sluice-agent by "make generate". Do not edit.'
	printf '%s\n' "$manifests" | grep -v -e '^# Source: ' -e '^$' -e 'app.kubernetes.io/managed-by:' -e 'helm.sh/chart:'
}

render >"$out/agent.yaml"
render --set rbac.replaceFirst=true --show-only templates/rbac-replace-first.yaml >"$out/replace-first.yaml"
