// Package cli tests the sluice binary, the examples in the README and the
// autoscaler example against a real server, agent and cluster.
package cli
