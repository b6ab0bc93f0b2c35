// Package sluicev1 is Sluice's gRPC API, generated from the .proto files beside it.
//
// Callers create and follow actions through OperatorService. Agents fetch and report them through
// ActionService, which is all that a third-party backend has to implement. AdminService manages the
// clusters and tokens of the bundled server.
package sluicev1
