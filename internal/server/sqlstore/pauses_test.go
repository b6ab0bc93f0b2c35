package sqlstore

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/sluice/sluice/test/postgres"
)

// In an incident, several people pause and resume at once.
func TestPausesAndResumesThatRaceAllSucceed(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		var clusters []string
		for i := range 20 {
			clusters = append(clusters, fmt.Sprint("c", i))
			_, err := s.CreateCluster(t.Context(), clusters[i], nil)
			check(t, err)
		}
		var racing sync.WaitGroup
		for seed := range uint64(8) {
			racing.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 50 {
					some := clusters[random.IntN(len(clusters)):]
					if random.IntN(2) == 0 {
						some = nil // The whole fleet.
					}
					var err error
					if random.IntN(2) == 0 {
						err = s.Pause(t.Context(), some, "on-call", "")
					} else {
						err = s.Resume(t.Context(), some, "on-call", true)
					}
					if err != nil {
						t.Errorf("seed %d: %v", seed, err)
						return
					}
				}
			})
		}
		racing.Wait()
	})
}

// The statement is that of a replica from before pauses, which may still be running during an upgrade.
func TestAClustersPauseOrExemptionEndsWithIt(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		addAgain := func() (pausedBy string) {
			check(t, s.run(t.Context(), `DELETE FROM clusters WHERE name = 'a'`))
			_, err := s.CreateCluster(t.Context(), "a", nil)
			check(t, err)
			paused, err := s.PausedBy(t.Context(), []string{"a"})
			check(t, err)
			return paused["a"]
		}
		check(t, s.Pause(t.Context(), []string{"a"}, "ada", ""))
		if by := addAgain(); by != "" {
			t.Errorf("the new cluster has the pause that %s gave the old one", by)
		}
		check(t, s.Pause(t.Context(), nil, "bob", ""))
		check(t, s.Resume(t.Context(), []string{"a"}, "bob", true))
		if by := addAgain(); by != "bob" {
			t.Errorf("the new cluster is paused by %q, and not with the fleet", by)
		}
	})
}
