package server

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

var toLoopback = Options{WebhookNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}

// A webhookRig is a rig whose webhooks may reach loopback.
type webhookRig struct {
	*rig
	sluicev1.WebhookServiceClient
	db *sql.DB
}

func webhooksOnBoth(t *testing.T, test func(*testing.T, webhookRig)) {
	t.Helper()
	postgres.OnBoth(t, func(t *testing.T, database string) {
		r, driver, source := start(t, database, toLoopback), "sqlite", "file:"+database+"?_busy_timeout=60000"
		if filepath.Base(t.Name()) == "postgres" {
			driver, source = "pgx", database
			start(t, database, toLoopback) // A second replica competes for the webhooks.
		}
		db, err := sql.Open(driver, source)
		check(t, err)
		defer db.Close()
		test(t, webhookRig{r, sluicev1.NewWebhookServiceClient(r.conn), db})
	})
}

// A receiver verifies each delivery, and keeps the events that it accepts.
type receiver struct {
	id       string
	requests atomic.Int32

	mu       sync.Mutex
	verifier *standardwebhooks.Webhook
	bodies   map[string]string
	accepted []*sluicev1.WebhookEvent
}

// receiver adds a webhook. The URL has a secret in it.
func (r webhookRig) receiver(answer func(context.Context, *sluicev1.WebhookEvent) int) *receiver {
	r.t.Helper()
	c := &receiver{bodies: map[string]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		c.requests.Add(1)
		event, id := &sluicev1.WebhookEvent{}, request.Header.Get("Webhook-Id")
		c.mu.Lock()
		if err := c.verifier.Verify(body, request.Header); err != nil || protojson.Unmarshal(body, event) != nil {
			r.t.Errorf("%v in %s", err, body)
		}
		if earlier, repeat := c.bodies[id]; repeat && earlier != string(body) {
			r.t.Errorf("%s came with\n%s and then with\n%s", id, earlier, body)
		}
		c.bodies[id] = string(body)
		c.mu.Unlock()
		if code := answer(request.Context(), event); code != http.StatusOK {
			http.Error(w, "no to "+request.URL.Path, code)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.accepted = append(c.accepted, event)
	}))
	r.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	created, err := r.CreateWebhook(r.root(), &sluicev1.CreateWebhookRequest{Url: server.URL + "/hush"})
	check(r.t, err)
	c.id = created.GetWebhook().GetId()
	c.verifier, err = standardwebhooks.NewWebhook(created.GetSecret())
	check(r.t, err)
	return c
}

func acceptAll(context.Context, *sluicev1.WebhookEvent) int { return http.StatusOK }

// ids counts the different events that it has been sent.
func (c *receiver) ids() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.bodies)
}

func (c *receiver) events() []*sluicev1.WebhookEvent {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.accepted)
}

func (r webhookRig) awaitEvent(c *receiver, eventType string) *sluicev1.WebhookEventData {
	r.t.Helper()
	var i int
	eventually(r.t, eventType, func() bool {
		i = slices.IndexFunc(c.events(), func(e *sluicev1.WebhookEvent) bool { return e.GetType() == eventType })
		return i >= 0
	})
	return c.events()[i].GetData()
}

func (r webhookRig) webhook(c *receiver) *sluicev1.Webhook {
	r.t.Helper()
	list, err := r.ListWebhooks(r.root(), &sluicev1.ListWebhooksRequest{})
	check(r.t, err)
	return list.GetWebhooks()[slices.IndexFunc(list.GetWebhooks(), func(w *sluicev1.Webhook) bool { return w.GetId() == c.id })]
}

func (r webhookRig) endAction(node string) {
	r.t.Helper()
	check(r.t, errorOf(r.CancelAction(r.root(), &sluicev1.CancelActionRequest{Id: r.create("a", node).GetId()})))
}

// addEvents puts events in the outbox that are of this age.
func (r webhookRig) addEvents(c *receiver, count int, age time.Duration) {
	r.t.Helper()
	check(r.t, errorOf(r.db.Exec(fmt.Sprintf(`
		WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
		INSERT INTO webhook_events (webhook, happened_at, type, revision) SELECT '%s', %d - n, 'action.finished', n FROM numbers`,
		count, c.id, time.Now().Add(-age).UnixMicro()))))
}

func (r webhookRig) failures(c *receiver) (failures int) {
	r.t.Helper()
	check(r.t, r.db.QueryRow(`SELECT failures FROM webhooks WHERE id = $1`, c.id).Scan(&failures))
	return failures
}

func TestAWebhookIsSentWhatOperatorsSee(t *testing.T) {
	webhooksOnBoth(t, func(t *testing.T, r webhookRig) {
		c, request := r.receiver(acceptAll), drain("a", "n1")
		request.Ttl, request.Labels = durationpb.New(time.Second), map[string]string{"team": "blue"}
		created, err := r.CreateAction(r.root(), request)
		check(t, err)
		sent := r.awaitEvent(c, "action.finished").GetAction()
		stored, err := r.GetAction(r.root(), &sluicev1.GetActionRequest{Id: created.GetAction().GetId()})
		if check(t, err); !proto.Equal(sent, stored.GetAction()) || sent.GetStatus().GetState() != sluicev1.State_STATE_EXPIRED {
			t.Errorf("got {%v}, want {%v}", sent, stored.GetAction())
		}

		p := newPool(t, "a", 2)
		p.answer = holdDrains
		p.connect(r.rig)
		id := r.roll(rolloutOf(reboot, "all", "a"))
		paused, err := r.PauseRollout(r.root(), &sluicev1.PauseRolloutRequest{Id: id})
		check(t, err)
		check(t, errorOf(r.AbortRollout(r.root(), &sluicev1.AbortRolloutRequest{Id: id})))
		if got := r.awaitEvent(c, "rollout.paused").GetRollout(); !proto.Equal(got, paused.GetRollout()) {
			t.Errorf("got {%v}, want {%v}", got, paused.GetRollout())
		}
		got, want := r.awaitEvent(c, "rollout.finished").GetRollout(), r.rollout(id)
		if want.Nodes = nil; !proto.Equal(got, want) {
			t.Errorf("got {%v}, want {%v}", got, want)
		}
		eventually(t, "the outbox to empty", func() bool { return r.webhook(c).GetPendingEvents() == 0 })
		equal(t, "requests", int(c.requests.Load()), c.ids())
	})
}

func TestAStuckPoolIsReportedWithNoNodeCalledSafe(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		o := toLoopback
		o.StuckAfter = time.Nanosecond
		r := webhookRig{rig: start(t, database, o)}
		r.WebhookServiceClient = sluicev1.NewWebhookServiceClient(r.conn)
		c, poller := r.receiver(acceptAll), r.with(agent, "a")
		check(t, errorOf(r.CreateAction(r.root(), &sluicev1.CreateActionRequest{Cluster: "a", Spec: &sluicev1.ActionSpec{
			Kind: &sluicev1.ActionSpec_DrainPool{DrainPool: &sluicev1.DrainPool{NodeSelector: "pool=blue", MaxUnavailable: "2"}},
		}})))
		leases, err := r.poll(poller, "uid")
		check(t, err)
		acks, err := r.AckActions(poller)
		check(t, err)
		for sequence := range int32(2) {
			check(t, acks.Send(&sluicev1.AckActionsRequest{LeaseToken: leases[0].GetToken(), Sequence: sequence + 1, Status: &sluicev1.Status{
				State: sluicev1.State_STATE_RUNNING, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET,
				Nodes: []*sluicev1.NodeReport{{Name: "n1", State: sluicev1.State_STATE_SUCCEEDED, SafeToPowerOff: true}},
			}}))
			check(t, errorOf(acks.Recv()))
		}
		stored, err := r.GetAction(r.root(), &sluicev1.GetActionRequest{Id: leases[0].GetActionId()})
		check(t, err)
		want := stored.GetAction()
		equal(t, "operators see it stuck, with a safe node", want.GetStuckTime() != nil && want.GetStatus().GetNodes()[0].GetSafeToPowerOff(), true)
		want.Status.Nodes[0].SafeToPowerOff = false
		if got := r.awaitEvent(c, "action.stuck").GetAction(); !proto.Equal(got, want) {
			t.Errorf("got {%v}, want {%v}", got, want)
		}
	})
}

func TestOnlyAResultCallsANodeSafe(t *testing.T) {
	t.Parallel()
	for state, want := range map[sluicev1.State]bool{sluicev1.State_STATE_RUNNING: false, sluicev1.State_STATE_PENDING: false, sluicev1.State_STATE_FAILED: true} {
		node := &sluicev1.NodeReport{SafeToPowerOff: true}
		showEvent(&sluicev1.WebhookEventData{Action: &sluicev1.Action{Status: &sluicev1.Status{State: state, Nodes: []*sluicev1.NodeReport{node}}}})
		equal(t, state.String(), node.GetSafeToPowerOff(), want)
	}
}

func TestADeadReceiverIsSparedAndCatchesUp(t *testing.T) {
	webhooksOnBoth(t, func(t *testing.T, r webhookRig) {
		const backlog = 1000
		var up atomic.Bool
		c := r.receiver(func(context.Context, *sluicev1.WebhookEvent) int {
			if up.Load() {
				return http.StatusOK
			}
			return http.StatusServiceUnavailable
		})
		r.addEvents(c, backlog, time.Hour)
		eventually(t, "three turns to fail", func() bool { return r.failures(c) >= 3 })
		w := r.webhook(c)
		equal(t, "while it is down", fmt.Sprint(w.GetPendingEvents(), w.GetLastSuccessTime(), " ", w.GetLastError()), "1000 <nil> HTTP 503: no to /hush")
		if requests := c.requests.Load(); requests > 50 {
			t.Errorf("it was sent %d requests", requests)
		}
		equal(t, "the gauge", r.gathered("sluice_server_webhook_events_pending"), backlog)
		equal(t, "the age is an hour", int(r.gathered("sluice_server_webhook_oldest_event_age_seconds"))/3600, 1)

		up.Store(true)
		eventually(t, "the outbox to empty", func() bool { return r.webhook(c).GetPendingEvents() == 0 })
		w = r.webhook(c)
		equal(t, "once it is back", fmt.Sprint(c.ids(), len(c.events()), w.GetLastSuccessTime() != nil, w.GetLastError()), "1000 1000 true")
		equal(t, "the URL is in the log", strings.Contains(r.log(), "hush"), false)
	})
}

func (r webhookRig) gathered(name string) float64 {
	r.t.Helper()
	families, err := r.registry.Gather()
	check(r.t, err)
	for _, family := range families {
		if family.GetName() == name {
			return family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	r.t.Fatalf("there is no %s", name)
	return 0
}

func TestASilentReceiverAndRefusedEventsHoldUpNothingElse(t *testing.T) {
	webhooksOnBoth(t, func(t *testing.T, r webhookRig) {
		silent := r.receiver(func(ctx context.Context, _ *sluicev1.WebhookEvent) int {
			<-ctx.Done()
			return http.StatusGatewayTimeout
		})
		choosy := r.receiver(func(_ context.Context, event *sluicev1.WebhookEvent) int {
			if event.GetData().GetAction().GetId() == "" {
				return http.StatusInternalServerError
			}
			return http.StatusOK
		})
		r.addEvents(silent, 500, time.Hour)
		r.addEvents(choosy, 500, time.Hour)
		eventually(t, "both to be tried", func() bool { return silent.requests.Load() > 0 && r.failures(choosy) > 0 })
		r.endAction("n1")
		equal(t, "the node", r.awaitEvent(choosy, "action.finished").GetAction().GetSpec().GetNodeName(), "n1")
		equal(t, "turns of the silent one that had to end first", r.failures(silent), 0)

		check(t, errorOf(r.DeleteWebhook(r.root(), &sluicev1.DeleteWebhookRequest{Id: silent.id})))
		eventually(t, "its events to go", func() bool {
			var left int
			check(t, r.db.QueryRow(`SELECT count(*) FROM webhook_events WHERE webhook = $1`, silent.id).Scan(&left))
			return left == 0
		})
	})
}

func TestAnEventBetweenRunsOfRefusedOnesIsDelivered(t *testing.T) {
	webhooksOnBoth(t, func(t *testing.T, r webhookRig) {
		// The server has to find out for itself that a 500 is about one event, which takes a turn for each.
		for code, older := range map[int]int{http.StatusBadRequest: 60, http.StatusInternalServerError: 1} {
			var choosing atomic.Bool
			c := r.receiver(func(_ context.Context, event *sluicev1.WebhookEvent) int {
				switch {
				case !choosing.Load():
					return http.StatusServiceUnavailable
				case event.GetData().GetAction().GetId() == "":
					return code
				}
				return http.StatusOK
			})
			r.addEvents(c, older, time.Hour)
			eventually(t, "a turn to fail", func() bool { return r.failures(c) > 0 })
			choosing.Store(true)
			r.addEvents(c, 200, -time.Hour)
			r.endAction(fmt.Sprint("n", code))
			r.awaitEvent(c, "action.finished")
			check(t, errorOf(r.DeleteWebhook(r.root(), &sluicev1.DeleteWebhookRequest{Id: c.id})))
		}
	})
}

func TestOldEventsAreGivenUpOnOnlyAfterManyFailures(t *testing.T) {
	webhooksOnBoth(t, func(t *testing.T, r webhookRig) {
		c := r.receiver(func(context.Context, *sluicev1.WebhookEvent) int { return http.StatusNotFound })
		r.addEvents(c, 450, DefaultWebhookRetryFor+time.Hour)
		r.addEvents(c, 7, DefaultWebhookRetryFor-time.Hour)
		eventually(t, "two turns to fail", func() bool { return r.failures(c) >= 2 })
		equal(t, "pending at first", r.webhook(c).GetPendingEvents(), 457)
		eventually(t, "many turns to have failed", func() bool {
			check(t, errorOf(r.db.Exec(`UPDATE webhooks SET failures = 100 WHERE lease_token = '' AND failures < 100`)))
			return r.failures(c) >= 100
		})
		eventually(t, "the old events to be counted", func() bool { return r.webhook(c).GetDroppedEvents() == 450 })
		equal(t, "pending", r.webhook(c).GetPendingEvents(), 7)
	})
}

func TestATokenManagesOnlyTheWebhooksOfItsClusters(t *testing.T) {
	webhooksOnBoth(t, func(t *testing.T, r webhookRig) {
		const url = "http://127.0.0.1:1/"
		add := func(ctx context.Context, clusters ...string) *sluicev1.Webhook {
			created, err := r.CreateWebhook(ctx, &sluicev1.CreateWebhookRequest{Url: url, Clusters: clusters})
			check(t, err)
			return created.GetWebhook()
		}
		list := func(ctx context.Context) (scopes []string) {
			for request := (&sluicev1.ListWebhooksRequest{PageSize: 1}); ; {
				page, err := r.ListWebhooks(ctx, request)
				check(t, err)
				scopes = append(scopes, strings.Join(page.GetWebhooks()[0].GetClusters(), "+"))
				if request.PageToken = page.GetNextPageToken(); request.GetPageToken() == "" {
					return scopes
				}
			}
		}
		ofA := r.with(admin, "a")
		all, own, both := add(r.root()), add(ofA), add(r.root(), "b", "a", "b")
		add(r.root(), "a")
		equal(t, "root's list", fmt.Sprintf("%q", list(r.root())), `["" "a" "a+b" "a"]`)
		equal(t, "a's list", fmt.Sprintf("%q", list(ofA)), `["a" "a"]`)

		fails(t, errorOf(r.CreateWebhook(ofA, &sluicev1.CreateWebhookRequest{Url: url, Clusters: []string{"a", "b"}})), codes.PermissionDenied, `"b"`)
		check(t, errorOf(r.DeleteWebhook(ofA, &sluicev1.DeleteWebhookRequest{Id: own.GetId()})))
		for _, w := range []*sluicev1.Webhook{all, both, own} {
			fails(t, errorOf(r.DeleteWebhook(ofA, &sluicev1.DeleteWebhookRequest{Id: w.GetId()})), codes.NotFound, w.GetId())
		}
	})
}

func TestABadWebhookNamesItsCause(t *testing.T) {
	t.Parallel()
	r := start(t, "", toLoopback)
	service, url := sluicev1.NewWebhookServiceClient(r.conn), "http://127.0.0.1:1/"
	for text, request := range map[string]*sluicev1.CreateWebhookRequest{
		"url: must be an http":                   {},
		"url: is 2067 bytes long":                {Url: url + strings.Repeat("x", 2048)},
		"url: must be UTF-8 without control":     {Url: url + "\n"},
		"url: 127.0.0.2 is not a public address": {Url: "http://127.0.0.2:1/"},
		`event_types: "action" is not one of`:    {Url: url, EventTypes: []string{"action"}},
		"is not a cluster name":                  {Url: url, Clusters: []string{"a b"}},
		"cluster: is required":                   {Url: url, Clusters: []string{""}},
	} {
		fails(t, errorOf(service.CreateWebhook(r.root(), request)), codes.InvalidArgument, text)
	}
	fails(t, errorOf(service.CreateWebhook(r.root(), &sluicev1.CreateWebhookRequest{Url: url, Clusters: []string{"c"}})), codes.NotFound, `"c"`)
	fails(t, errorOf(service.DeleteWebhook(r.root(), &sluicev1.DeleteWebhookRequest{Id: url})), codes.InvalidArgument, "not its URL")
}
