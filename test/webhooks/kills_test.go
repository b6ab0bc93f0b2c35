package webhooks

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/postgres"
)

var linePattern = regexp.MustCompile(`(?m)^(msg_\w+) action\.finished (\S+) STATE_CANCELED$`)

func TestKillingTheServerAndTheReceiverLosesNoEvent(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		surviveKills(t, "", 1)
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db, err := postgres.Start(t.Context(), "fsync=off")
		harness.Check(t, err)
		t.Cleanup(db.Stop)
		url, err := db.NewDatabase(t.Context())
		harness.Check(t, err)
		surviveKills(t, url, 2)
	})
}

func surviveKills(t *testing.T, database string, replicas int) {
	var servers []*harness.Server
	for range replicas {
		servers = append(servers, harness.StartServer(t, harness.ServerOptions{
			Database: database, Args: []string{"--webhook-allow-networks", "127.0.0.1/32", "--lease-duration", "1s"},
		}))
	}
	webhooks, address := sluicev1.NewWebhookServiceClient(servers[0].Dial(t)), harness.FreeAddr(t)
	created, err := webhooks.CreateWebhook(t.Context(), &sluicev1.CreateWebhookRequest{Url: "http://" + address})
	harness.Check(t, err)
	receiver := harness.NewProgram(t, harness.Build(t, "./examples/receiver"), []string{"-listen", address}, []string{"WEBHOOK_SECRET=" + created.GetSecret()})
	receiver.Launch(t)
	webhook := func() *sluicev1.Webhook {
		list, err := webhooks.ListWebhooks(t.Context(), &sluicev1.ListWebhooksRequest{})
		harness.Check(t, err)
		return list.GetWebhooks()[0]
	}
	awaitDeliveries := func() {
		before := strings.Count(receiver.Log(), "\n")
		harness.Eventually(t, "more deliveries", func() bool { return strings.Count(receiver.Log(), "\n") > before+5 })
	}

	stop := endActions(t, servers)
	for round := range 6 {
		awaitDeliveries()
		if round%3 != 0 {
			receiver.Kill()
			harness.Eventually(t, "a delivery to fail", func() bool { return webhook().GetLastError() != "" })
		}
		server := servers[round%replicas]
		if round%3 != 1 {
			server.Kill()
			server.Start(t)
		}
		if round%3 != 0 {
			receiver.Launch(t)
		}
	}
	awaitDeliveries()
	ended := stop()
	harness.Eventually(t, "the outbox to empty", func() bool { return webhook().GetPendingEvents() == 0 })

	lines, eventOf := linePattern.FindAllStringSubmatch(receiver.Log(), -1), map[string]string{}
	for _, line := range lines {
		if earlier, repeat := eventOf[line[2]]; repeat && earlier != line[1] {
			t.Errorf("action %s came as both %s and %s", line[2], earlier, line[1])
		}
		eventOf[line[2]] = line[1]
	}
	for _, id := range ended {
		if eventOf[id] == "" {
			t.Errorf("action %s was never reported", id)
		}
	}
	if len(eventOf) != len(ended) || strings.Contains(receiver.Log(), "refused") {
		t.Errorf("%d actions were reported, %d ended, and %d deliveries did not verify", len(eventOf), len(ended), strings.Count(receiver.Log(), "refused"))
	}
	t.Logf("%d actions ended, and were reported in %d deliveries", len(ended), len(lines))
}

// endActions creates and cancels actions on each server until it is stopped. It returns their ids then.
func endActions(t *testing.T, servers []*harness.Server) (stop func() []string) {
	var (
		mu      sync.Mutex
		ended   []string
		working sync.WaitGroup
	)
	going, cancel := context.WithCancel(t.Context())
	for i, server := range servers {
		operator := sluicev1.NewOperatorServiceClient(server.Dial(t))
		working.Go(func() {
			for n, pace := 0, time.Tick(5*time.Millisecond); going.Err() == nil; <-pace {
				name := fmt.Sprint("n", i, "-", n)
				id, err := endAction(t.Context(), operator, name)
				for status.Code(err) == codes.Unavailable {
					id, err = endAction(t.Context(), operator, name)
				}
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				ended, n = append(ended, id), n+1
				mu.Unlock()
			}
		})
	}
	t.Cleanup(working.Wait)
	return func() []string {
		cancel()
		working.Wait()
		return ended
	}
}

// endAction may be repeated after a call whose answer was lost.
func endAction(ctx context.Context, operator sluicev1.OperatorServiceClient, name string) (id string, err error) {
	created, err := operator.CreateAction(ctx, &sluicev1.CreateActionRequest{Cluster: harness.DefaultCluster, RequestId: name, Spec: harness.Cordon(name)})
	if err == nil {
		_, err = operator.CancelAction(ctx, &sluicev1.CancelActionRequest{Id: created.GetAction().GetId()})
	}
	return created.GetAction().GetId(), err
}
