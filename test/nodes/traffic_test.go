//go:build linux && realnodes

package nodes_test

import (
	"math"
	"testing"

	"github.com/sluice/sluice/test/traffic"
)

func TestRequestsLostWhileAWebServerMoves(t *testing.T) {
	s := newScene(t)
	s.PrioritizeEndpoints(t) // Or the loss of --replace-first alone depends on how busy the host is.
	web := traffic.Deploy(t, s.Installation, s.Fixture)
	for _, tc := range []struct {
		method             traffic.Method
		moves, least, most int
	}{
		{method: traffic.ConnectionDrain, moves: 3},
		{method: traffic.ReplaceFirst, moves: 1, most: 5},
		// This one proves that the load notices an outage.
		{method: traffic.Kubectl, moves: 1, least: 6, most: math.MaxInt},
	} {
		t.Run(tc.method.Name, func(t *testing.T) {
			for range tc.moves {
				move := web.Move(t, tc.method)
				t.Log(move)
				if lost := move.Lost(); lost < tc.least || lost > tc.most {
					t.Errorf("lost %d requests; want %d to %d", lost, tc.least, tc.most)
				}
			}
		})
	}
}
