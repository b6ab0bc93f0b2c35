package report_test

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/handlers/internal/report"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestANodeWhoseWorkloadsDoNotFitIsMarkedAsHavingLostThem(t *testing.T) {
	of := func(node string) []*v1.Workload {
		return slices.Repeat([]*v1.Workload{{Kind: "Deployment", NodeName: node}}, 300)
	}

	listed := report.AppendWorkloads(report.AppendWorkloads(nil, of("a")), of("b"))

	first, second := &v1.Status{Workloads: listed[:300]}, &v1.Status{Workloads: listed[300:]}
	if report.WorkloadsLost(first) || !report.WorkloadsLost(second) || second.GetWorkloads()[0].GetNodeName() != "b" {
		t.Errorf("after the first node's workloads come %v", second.GetWorkloads())
	}
}
