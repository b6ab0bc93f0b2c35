// Command backend is the least that Sluice's agent needs at the other end: an
// ActionService on a stock gRPC server, for one cluster, in memory.
//
// It has no TLS and no credentials, and forgets everything when it stops.
// docs/own-backend.md walks through it, and says what a real one adds.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/reflection"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func main() {
	address := flag.String("listen", "127.0.0.1:7443", "`address` to serve on")
	lease := flag.Duration("lease-duration", 30*time.Second, "how long a silent agent keeps an action")
	flag.Parse()

	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Println("Serving on", listener.Addr())
	log.Fatal(newServer(*lease).Serve(listener))
}

func newServer(lease time.Duration) *grpc.Server {
	q := &queue{lease: lease, changed: make(chan struct{})}
	server := grpc.NewServer()
	sluicev1.RegisterActionServiceServer(server, agentService{queue: q})
	sluicev1.RegisterOperatorServiceServer(server, operatorService{queue: q})
	reflection.Register(server)
	return server
}
