package agent_test

import (
	"context"
	"crypto/tls"
	"log"
	"os"
	"os/signal"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/handlers"
)

// The agent inside a program of your own, with Sluice's handlers and the default policy.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	nodes, err := handlers.New(handlers.Options{Config: config})
	if err != nil {
		log.Fatal(err)
	}
	a, err := agent.New(agent.Options{
		Cluster: "production",
		Handler: nodes,
		Dial: func() (*grpc.ClientConn, error) {
			return grpc.NewClient("sluice.example.com:443",
				grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS12})),
				grpc.WithPerRPCCredentials(bearer(os.Getenv("SLUICE_TOKEN"))))
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return nodes.Run(ctx) })
	group.Go(func() error { return a.Run(ctx) })
	if err := group.Wait(); err != nil {
		log.Print(err)
	}
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }
