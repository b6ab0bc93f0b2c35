// Package rollouts tests whole rollouts, with the real server, agent and CLI on the local cluster.
package rollouts
