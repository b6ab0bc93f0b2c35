package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// interceptor sees each of the agent's requests first, and returns true if it has answered. It can have
// the real API server answer through forward.
type interceptor func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool

// newProxiedScene has an agent that reaches the real API server through a proxy that the test controls.
func newProxiedScene(t *testing.T, serverArgs ...string) (*scene, func(interceptor)) {
	t.Helper()
	t.Parallel()
	cluster := harness.SharedCluster(t)
	identity := cluster.AgentIdentity(t, true)
	target, err := url.Parse(identity.Config.Host)
	harness.Check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(identity.Config)
	harness.Check(t, err)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }

	var current atomic.Pointer[interceptor]
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := current.Load(); intercept == nil || !(*intercept)(w, r, forward) {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	identity.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	harness.Check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"proxy": {Server: proxy.URL}},
		Contexts: map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}}, CurrentContext: "proxy",
	}, identity.Kubeconfig))
	server := harness.StartServer(t, harness.ServerOptions{Args: serverArgs})
	agent := harness.StartAgent(t, cluster, harness.AgentOptions{Server: server.Addr, Identity: &identity})
	agent.AwaitReady(t)
	s := sceneOn(t, &harness.Stack{Cluster: cluster, Server: server, Agent: agent, Operator: server.Operator(t, harness.DefaultCluster)})
	// The agent's sweeper also looks for other scenes' detached pods, and sees to them.
	elsewhere := regexp.MustCompile(`/(?:namespaces|nodes)/(t\d+)\b`)
	return s, func(intercept interceptor) {
		current.Store(new(interceptor(func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
			match := elsewhere.FindStringSubmatch(r.URL.Path)
			sweeps := r.URL.Query().Get("labelSelector") == "sluice/detached" || match != nil && match[1] != s.Namespace
			return !sweeps && intercept(w, r, forward)
		})))
	}
}

// peek returns a request's body, and leaves it to be read again.
func peek(r *http.Request) string {
	body, _ := io.ReadAll(r.Body) // The API server refuses one that is cut short.
	r.Body = io.NopCloser(bytes.NewReader(body))
	return string(body)
}

// refuse answers 403 as the API server does.
func refuse(w http.ResponseWriter, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // The agent reports an answer that it did not get.
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure, Reason: metav1.StatusReasonForbidden, Code: http.StatusForbidden, Message: message,
	})
}

func isEviction(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/eviction") }

func TestThrottlingAndOutagesNeverLeadToADelete(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	for name, intercept := range map[string]interceptor{
		"evictions are throttled": func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if isEviction(r) {
				w.Header().Set("Retry-After", "10")
				http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
			}
			return isEviction(r)
		},
		"evictions time out": func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if isEviction(r) {
				w.WriteHeader(http.StatusGatewayTimeout)
			}
			return isEviction(r)
		},
		"the server goes down at the first eviction": func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if isEviction(r) {
				down.Store(true)
			}
			if down.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return down.Load()
		},
		"the server is down from the start": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, set := newProxiedScene(t)
			s.blocker("db")
			s.Deployment("web", s.node, 2)
			set(intercept)

			// The harness's patience is far below what client-go's own retries would take.
			s.drain(&v1.DrainNode{EvictionTimeout: seconds(2), Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}, failed, v1.Reason_REASON_KUBERNETES_ERROR)

			s.wantNone("deletes", s.deletes(""))
			s.AwaitPods("web", s.node, 2)
		})
	}
}

// A starting API server refuses in RBAC's words until it has read the roles.
func TestEveryRequestOutlastsABriefRefusalByRBAC(t *testing.T) {
	s, set := newProxiedScene(t)
	s.Deployment("web", s.node, 1)
	s.Pod("hung", s.node, harness.StopsIn(forever))
	var refused sync.Map
	set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		_, again := refused.LoadOrStore(r.Method+r.URL.Path+r.URL.Query().Get("watch"), true)
		if !again {
			refuse(w, `pods is forbidden: User "agent" cannot list resource "pods" in API group "" at the cluster scope`)
		}
		return !again
	})

	s.emptied(s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{
		ReplaceFirst: true, EvictionTimeout: seconds(20), DeleteTimeout: seconds(1), Fallback: forceFallback,
	}}), &v1.PodCounts{Evicted: 1, ForceDeleted: 1})

	s.wantNodeGone()
}

func TestWritesWhoseAnswersAreLostTakeEffectOnce(t *testing.T) {
	s, set := newProxiedScene(t)
	// A pod whose eviction got no answer counts as evicted only if the drain sees it terminating.
	pods := s.Deployment("web", s.node, 2, harness.StopsIn(forever))
	var seen [3]atomic.Bool
	set(func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
		kind := map[string]int{http.MethodPatch: 0, http.MethodPost: 1, http.MethodDelete: 2}[r.Method]
		if r.Method == http.MethodGet || strings.HasSuffix(r.URL.Path, "/events") || seen[kind].Swap(true) {
			return false
		}
		forward.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
		return true
	})

	id := s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{}})
	for _, pod := range pods {
		s.Operator.WaitFor(t, id, pod.Name+" to be terminating", func(st *v1.Status) bool {
			return reportOf(st, pod.Name).GetOutcome() == v1.Outcome_OUTCOME_TERMINATING
		})
		s.stop(pod.Name)
	}

	s.emptied(id, &v1.PodCounts{Evicted: 2})
	if !seen[0].Load() || !seen[1].Load() || !seen[2].Load() || len(s.requests().Of("delete", "nodes").WithoutConflicts()) != 1 {
		t.Errorf("want the cordon, an eviction and the delete lost once each, and one delete:\n%s", s.requests().Writes())
	}
}

func TestADrainGoesOnWhenItsWatchesKeepEnding(t *testing.T) {
	s, set := newProxiedScene(t)
	s.Deployment("web", s.node, 3)
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		watch := r.URL.Query().Get("watch") == "true"
		if watch {
			w.WriteHeader(http.StatusGone)
		}
		return watch
	})

	s.emptied(s.startDrain(&v1.DrainNode{}), &v1.PodCounts{Evicted: 3})
}

// The pods' watch is ahead of the node's here, as it may be anywhere.
func TestAPodThatFollowsAnUnseenUncordonIsNotEvicted(t *testing.T) {
	s, set := newProxiedScene(t)
	s.blocker("db")
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		stalls := r.URL.Path == "/api/v1/nodes" && r.URL.Query().Get("watch") == "true"
		if stalls {
			<-r.Context().Done()
		}
		return stalls
	})
	id := s.startDrain(&v1.DrainNode{})
	s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET)

	s.adminUncordons()
	s.Create(s.NewPod("newcomer", s.node))

	s.result(id, failed, v1.Reason_REASON_UNCORDONED)
	s.wantNone("evictions", s.evictions("newcomer"))
}

func TestSuccessRestsOnALiveListAndNotOnTheWatch(t *testing.T) {
	s, set := newProxiedScene(t)
	var lists atomic.Int32
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.URL.Path != "/api/v1/pods" || !strings.Contains(r.URL.RawQuery, s.node) {
			return false
		}
		if r.URL.Query().Get("watch") != "true" {
			lists.Add(1)
			return false
		}
		if lists.Load() > 2 {
			return false
		}
		// The drain has found the node empty. A pod lands, and this watch never says so.
		if _, err := s.client.CoreV1().Pods(s.Namespace).Create(t.Context(), s.NewPod("unseen", s.node), metav1.CreateOptions{}); err != nil {
			t.Error(err)
		}
		<-r.Context().Done()
		return true
	})

	s.emptied(s.startDrain(&v1.DrainNode{LoadBalancerHold: seconds(4)}), &v1.PodCounts{Evicted: 1})
}

func TestTheListThatSuccessRestsOnIsMadeAfterEveryWait(t *testing.T) {
	s, set := newProxiedScene(t)
	var landed atomic.Bool
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		// The drain has found the node empty. A pod lands while it is slow to learn of volumes.
		if strings.HasSuffix(r.URL.Path, "/volumeattachments") && !landed.Swap(true) {
			if _, err := s.client.CoreV1().Pods(s.Namespace).Create(t.Context(), s.NewPod("unseen", s.node), metav1.CreateOptions{}); err != nil {
				t.Error(err)
			}
			time.Sleep(time.Second) // Longer than a drain waits for bindings.
		}
		return false
	})

	s.emptied(s.startDrain(&v1.DrainNode{}), &v1.PodCounts{Evicted: 1})
}

func TestASafeResultSaysWhenItWasVerified(t *testing.T) {
	s := newScene(t)
	for _, spec := range []*v1.ActionSpec{harness.Drain(s.node, &v1.DrainNode{}), poolOf(nil, s.spare), harness.Delete(s.node, &v1.DeleteNode{})} {
		action := s.Operator.Run(t, spec)

		verified := action.GetStatus().GetVerifyTime()
		if nodes := action.GetStatus().GetNodes(); len(nodes) > 0 {
			verified = nodes[0].GetVerifyTime()
		}
		if at := verified.AsTime(); at.Before(action.GetStartTime().AsTime()) || at.After(action.GetFinishTime().AsTime()) {
			t.Errorf("got %v", action)
		}
	}
}

func TestANodeIsLookedAtAgainIfARequestAfterItsLastListWasHeldUp(t *testing.T) {
	t.Parallel()
	drain := func(s *scene) *v1.ActionSpec { return harness.Drain(s.node, &v1.DrainNode{ReplaceFirst: true}) }
	isNodeGet := func(r *http.Request) bool {
		return r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/api/v1/nodes/")
	}
	for name, c := range map[string]struct {
		spec func(*scene) *v1.ActionSpec
		// heldUp picks the request, from the drain's last write on.
		heldUp func(*http.Request) bool
	}{
		"that write":                 {drain, func(*http.Request) bool { return true }},
		"the look for detached pods": {drain, func(r *http.Request) bool { return r.URL.Path == "/api/v1/pods" }},
		"a pool's own second look":   {func(s *scene) *v1.ActionSpec { return poolOf(nil, s.node) }, isNodeGet},
	} {
		t.Run(name, func(t *testing.T) {
			s, set := newProxiedScene(t)
			var drained, held atomic.Bool
			set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
				if r.Method == http.MethodPatch && !strings.Contains(peek(r), "draining") {
					drained.Store(true)
				}
				if drained.Load() && c.heldUp(r) && !held.Swap(true) {
					if _, err := s.client.CoreV1().Pods(s.Namespace).Create(t.Context(), s.NewPod("late", s.node), metav1.CreateOptions{}); err != nil {
						t.Error(err)
					}
					time.Sleep(3 * time.Second) // The outage.
				}
				return false
			})

			status := s.run(c.spec(s), succeeded, noReason)

			if text := status.String(); strings.Contains(text, "safe_to_power_off") || strings.Contains(text, "verify_time") || !strings.Contains(text, "/late") {
				t.Errorf("got %v", status)
			}
		})
	}
}
