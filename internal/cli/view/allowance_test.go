package view_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAListingSaysWhatHoldsTheClusterBack(t *testing.T) {
	soon := timestamppb.New(time.Date(2027, 1, 9, 22, 0, 0, 0, time.Local))
	for want, allowance := range map[string]*sluicev1.Allowance{
		"paused, so no action starts; closed by its freezes until Sat 2027-01-09 22:00": {Paused: true, Closure: &sluicev1.Closure{Rule: "freezes", OpenTime: soon}},
		"open until Sat 2027-01-09 22:00":                                               {CloseTime: soon},
		"maxNodesPerHour lets 2 more":                                                   {NodesLeft: new(int32(2)), LimitingRule: "maxNodesPerHour"},
		"maxUnavailable lets 2 more":                                                    {NodesLeft: new(int32(2))},
	} {
		if got := view.Limits(&sluicev1.NodePage{Allowance: allowance}); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
