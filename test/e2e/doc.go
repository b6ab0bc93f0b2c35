// Package e2e tests what actions do to a cluster, through the real server and agent. Order, and the
// absence of writes, are proved from the API server's audit log.
package e2e
