package leader_test

import (
	"context"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/internal/agent/leader"
	"github.com/sluice/sluice/test/faultlink"
	"github.com/sluice/sluice/test/harness"
)

// never is a Lease's duration so long that no test could pass by a retry or an expiry.
const never = time.Hour

// An election fails the test if two of its candidates ever work at once.
type election struct {
	t        *testing.T
	cluster  *harness.Cluster
	lease    types.NamespacedName
	duration time.Duration
	working  atomic.Int32
}

func newElection(t *testing.T, duration time.Duration) *election {
	t.Helper()
	t.Parallel()
	cluster := harness.SharedCluster(t)
	lease := types.NamespacedName{Namespace: harness.NewFixture(t, cluster).Namespace, Name: "agent"}
	return &election{t: t, cluster: cluster, lease: lease, duration: duration}
}

type candidate struct {
	*leader.Elector
	link    *faultlink.Link // to the API server
	stop    context.CancelFunc
	terms   atomic.Int32
	backend backend
}

// join adds a candidate whose work takes windDown to stop.
func (e *election) join(name string, windDown time.Duration) *candidate {
	e.t.Helper()
	server, err := url.Parse(e.cluster.Config.Host)
	harness.Check(e.t, err)
	c := &candidate{link: faultlink.Start(e.t, server.Host)}
	config := rest.CopyConfig(e.cluster.Config)
	config.Host = "https://" + c.link.Addr
	log := logrus.New()
	log.SetOutput(e.t.Output())
	c.Elector, err = leader.New(leader.Options{Config: config, Lease: e.lease, Identity: name, Duration: e.duration, Log: log.WithField("candidate", name)})
	harness.Check(e.t, err)

	var ctx context.Context
	ctx, c.stop = context.WithCancel(e.t.Context())
	done := make(chan struct{})
	e.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		c.Run(ctx, &c.backend, func(ctx context.Context) {
			if e.working.Add(1) > 1 {
				e.t.Errorf("%s works while another does", name)
			}
			c.terms.Add(1)
			<-ctx.Done()
			time.Sleep(windDown)
			e.working.Add(-1)
		})
	}()
	harness.Eventually(e.t, name+" has seen the Lease", func() bool { _, fault := c.State(); return fault == nil })
	return c
}

func (e *election) awaitTerm(c *candidate, term int32) {
	e.t.Helper()
	harness.Eventually(e.t, "a term begins", func() bool { return c.terms.Load() >= term })
}

func TestAStandbyTakesOverOnReleaseAndNotBeforeTheWorkHasStopped(t *testing.T) {
	e := newElection(t, never)
	first := e.join("first", 500*time.Millisecond)
	second, third := e.join("second", 0), e.join("third", 0)
	first.stop()
	harness.Eventually(t, "one standby leads", func() bool { return second.terms.Load()+third.terms.Load() == 1 })
}

func TestAStandbyThatStopsReleasesNothing(t *testing.T) {
	e := newElection(t, never)
	e.join("first", 0)
	t.Run("a standby comes and goes", func(t *testing.T) {
		(&election{t: t, cluster: e.cluster, lease: e.lease, duration: never}).join("second", 0)
	})
	if leading, _ := e.join("third", 0).State(); leading {
		t.Error("the Lease was free")
	}
}

func TestALeaderThatIsCutOffStopsBeforeAStandbyStartsAndLaterStandsAgain(t *testing.T) {
	e := newElection(t, 6*time.Second)
	first, second := e.join("first", 0), e.join("second", 0)
	first.link.Stall()
	e.awaitTerm(second, 1)

	terms := first.terms.Load()
	first.link.Heal()
	second.stop()
	e.awaitTerm(first, terms+1)
}

func TestDeletingTheLeaseDoesNotMakeTwoLeaders(t *testing.T) {
	e := newElection(t, 6*time.Second)
	first, second := e.join("first", 0), e.join("second", 0)
	first.link.Stall()
	harness.Check(t, e.cluster.Client.CoordinationV1().Leases(e.lease.Namespace).Delete(t.Context(), e.lease.Name, metav1.DeleteOptions{}))
	second.link.Cut() // It reads the Lease anew, and finds none.
	e.awaitTerm(second, 1)
	first.link.Heal()
}

func TestALeaderWhoseLeaseIsTakenStepsDown(t *testing.T) {
	e := newElection(t, 6*time.Second)
	first := e.join("first", 0)
	_, err := e.cluster.Client.CoordinationV1().Leases(e.lease.Namespace).Patch(t.Context(), e.lease.Name, types.MergePatchType,
		[]byte(`{"spec": {"holderIdentity": "someone", "leaseDurationSeconds": 3600}}`), metav1.PatchOptions{})
	harness.Check(t, err)
	harness.Eventually(t, "it stands by", func() bool {
		leading, fault := first.State()
		return !leading && fault == nil && e.working.Load() == 0
	})
}

func TestADurationThatALeaseCannotHoldIsRefused(t *testing.T) {
	for _, duration := range []time.Duration{0, 1500 * time.Millisecond} {
		if _, err := leader.New(leader.Options{Config: &rest.Config{}, Duration: duration}); err == nil {
			t.Errorf("%s was accepted", duration)
		}
	}
}
