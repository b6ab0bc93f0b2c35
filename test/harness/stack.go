package harness

import (
	"context"
	"sync"

	"github.com/sluice/sluice/test/process"
)

// Stack is a cluster with a server and an agent at work on it.
type Stack struct {
	Cluster  *Cluster
	Server   *Server
	Agent    *Agent
	Operator *Operator
}

// StartStack starts a --dev server and an agent that polls it, and waits until
// they are linked. The options' Server is filled in.
func StartStack(t TB, c *Cluster, o AgentOptions) *Stack {
	t.Helper()
	s := &Stack{Cluster: c, Server: StartServer(t, ServerOptions{})}
	o.Server = s.Server.Addr
	if o.Cluster == "" {
		o.Cluster = DefaultCluster
	}
	s.Agent = StartAgent(t, c, o)
	s.Agent.AwaitReady(t)
	s.Operator = s.Server.Operator(t, o.Cluster)
	return s
}

var (
	sharedCluster shared[Cluster]
	sharedStack   shared[Stack]
)

// SharedCluster returns the cluster that the tests of this process share. Use a
// Fixture on it. A test that counts all nodes, or harms the API server, needs NewCluster.
func SharedCluster(t TB) *Cluster {
	t.Helper()
	c := sharedCluster.get(t, NewCluster)
	t.Cleanup(func() { c.inspect(t) })
	return c
}

// Shared returns a stack on SharedCluster for tests that neither stop its
// programs nor change its policy. That policy is the default one, less the
// limits that would make tests wait for each other.
func Shared(t TB) *Stack {
	t.Helper()
	c := SharedCluster(t)
	s := sharedStack.get(t, func(t TB) *Stack {
		return StartStack(t, c, AgentOptions{
			Policy: "maxConcurrentDrains: 1000\nnoExecutePerZonePerMinute: 6000\n",
			Args:   []string{"--max-actions=100"},
		})
	})
	for _, p := range []*Program{s.Server.Program, s.Agent.Program} {
		offset := len(p.Log())
		t.Cleanup(func() { p.inspect(t, offset) })
	}
	return s
}

// shared holds a value that the first test to need it makes for all.
type shared[T any] struct {
	once  sync.Once
	value *T
}

func (s *shared[T]) get(t TB, start func(TB) *T) *T {
	t.Helper()
	s.once.Do(func() { s.value = start(processWide{t}) })
	if s.value == nil {
		t.Fatalf("the shared set-up failed in another test")
	}
	return s.value
}

// processWide reports to a test, but lets what it starts outlive that test.
// Package process cleans up when this process ends.
type processWide struct{ TB }

func (processWide) Cleanup(func()) {}

func (processWide) Context() context.Context { return context.Background() }

func (p processWide) TempDir() string {
	dir, err := process.TempDir("shared")
	Check(p, err)
	return dir
}
