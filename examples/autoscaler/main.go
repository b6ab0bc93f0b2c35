// Command autoscaler shows how an autoscaler retires a node with Sluice: drain
// it, check that it is safe to power off, switch the machine off, and delete
// the Node.
//
//	SLUICE_TOKEN=... go run ./examples/autoscaler -server sluice.example.com:443 -cluster prod worker-7
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	options := client.Options{Token: os.Getenv("SLUICE_TOKEN")}
	flag.StringVar(&options.Server, "server", "", "host:port of the server")
	flag.BoolVar(&options.Plaintext, "plaintext", false, "connect without TLS")
	cluster := flag.String("cluster", "default", "the node's cluster")
	timeout := flag.Duration("timeout", 10*time.Minute, "how long to evict for")
	flag.Parse()
	if flag.NArg() != 1 {
		return errors.New("name one node to retire")
	}

	conn, err := client.Dial(options)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	sluice := client.New(conn)
	sluice.OnRetry = func(err error) { log.Printf("retrying: %v", err) }

	ctx, cancel := context.WithTimeout(context.Background(), *timeout+15*time.Minute)
	defer cancel()
	return retire(ctx, sluice, *cluster, flag.Arg(0), *timeout)
}

func retire(ctx context.Context, sluice *client.Client, cluster, node string, timeout time.Duration) error {
	drain, err := sluice.Run(ctx, &sluicev1.CreateActionRequest{
		Cluster: cluster,
		Ttl:     durationpb.New(5 * time.Minute), // After that, the decision to scale down is stale.
		Spec: &sluicev1.ActionSpec{
			NodeName: node,
			Note:     "scale-down",
			Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{
				EvictionTimeout:  durationpb.New(timeout),
				RestoreOnFailure: true, // A node that cannot be emptied goes back to work.
			}},
		},
	})
	if err != nil {
		return err
	}
	// Not the state: a drain can succeed and still leave a pod that opted out.
	drained := drain.GetStatus()
	if !drained.GetSafeToPowerOff() {
		return fmt.Errorf("keeping %s: %s: %q", node, drained.GetState(), drained.GetMessage())
	}

	// A real autoscaler calls its cloud here. The machine goes first, because a
	// running kubelet can register its Node again.
	fmt.Printf("powering off %s (%q)\n", node, drained.GetProviderId())

	deletion, err := sluice.Run(ctx, &sluicev1.CreateActionRequest{
		Cluster: cluster,
		Spec: &sluicev1.ActionSpec{
			NodeName: node,
			NodeUid:  drained.GetNodeUid(), // Never a new node that took the name.
			Kind:     &sluicev1.ActionSpec_DeleteNode{DeleteNode: &sluicev1.DeleteNode{}},
		},
	})
	if err != nil {
		return err
	}
	// The cloud's own controller may have removed the Node already.
	deleted := deletion.GetStatus()
	if deleted.GetState() != sluicev1.State_STATE_SUCCEEDED && deleted.GetReason() != sluicev1.Reason_REASON_NODE_NOT_FOUND {
		return fmt.Errorf("deleting %s: %s: %q", node, deleted.GetState(), deleted.GetMessage())
	}
	fmt.Printf("retired %s\n", node)
	return nil
}
