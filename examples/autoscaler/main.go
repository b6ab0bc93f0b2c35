// Command autoscaler shows how an autoscaler scales a cluster down with Sluice, and
// with no kubeconfig. It asks which nodes can go together. It then retires each: drain
// it, check that it is safe to power off, switch the machine off, delete the Node, and
// wait until that is gone. Given a node's name, it retires that node alone.
//
//	SLUICE_TOKEN=... go run ./examples/autoscaler -server sluice.example.com:443 -cluster prod -selector pool=blue -max 3
//	SLUICE_TOKEN=... go run ./examples/autoscaler -server sluice.example.com:443 -cluster prod worker-7
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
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
	var s scaler
	flag.StringVar(&s.cluster, "cluster", "default", "the nodes' cluster")
	flag.DurationVar(&s.timeout, "timeout", 10*time.Minute, "how long to evict for")
	selector := flag.String("selector", "", "retire those of the nodes with these labels that can go")
	most := flag.Int("max", 1, "with -selector, the most nodes to retire")
	flag.Parse()
	if flag.NArg() > 1 || (flag.NArg() == 1) == (*selector != "") || *most < 1 {
		return errors.New("name one node to retire, or give -selector and a -max of at least 1")
	}

	conn, err := client.Dial(options)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	s.sluice = client.New(conn)
	s.sluice.OnRetry = func(err error) { log.Printf("retrying: %v", err) }

	ctx, cancel := context.WithTimeout(context.Background(), s.timeout+30*time.Minute)
	defer cancel()
	if *selector == "" {
		return s.retire(ctx, flag.Arg(0), "")
	}
	return s.scaleDown(ctx, *selector, *most)
}

type scaler struct {
	sluice  *client.Client
	cluster string
	timeout time.Duration
}

// drainOptions go both to InspectNodes and to the drain, so that the prediction is about the drain that will run.
func (s scaler) drainOptions() *sluicev1.DrainNode {
	return &sluicev1.DrainNode{
		EvictionTimeout:  durationpb.New(s.timeout),
		RestoreOnFailure: true, // A node that cannot be emptied goes back to work.
	}
}

func (s scaler) scaleDown(ctx context.Context, selector string, most int) error {
	page, err := s.sluice.InspectNodes(ctx, &sluicev1.InspectNodesRequest{
		Cluster: s.cluster,
		Query:   &sluicev1.InspectNodes{NodeSelector: selector, Removable: true, Drain: s.drainOptions()},
	})
	if err != nil {
		return err
	}
	// Two nodes may each be removable only because the other has capacity, so take the set that can go together.
	together := page.GetRemovableTogether()
	together = together[:min(len(together), most)]

	failures := make([]error, len(page.GetNodes()))
	var retirements sync.WaitGroup
	for i, node := range page.GetNodes() {
		if slices.Contains(together, node.GetName()) {
			retirements.Go(func() { failures[i] = s.retire(ctx, node.GetName(), node.GetUid()) })
		} else if verdict := node.GetRemovability(); !verdict.GetRemovable() {
			log.Printf("keeping %s: %q", node.GetName(), verdict.GetBlocker())
		}
	}
	retirements.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	fmt.Printf("removed %d of %d nodes\n", len(together), len(page.GetNodes()))
	return nil
}

// retire removes one node. The UID, if it is known, keeps a new node that took the name from being drained.
func (s scaler) retire(ctx context.Context, node, uid string) error {
	drain, err := s.sluice.Run(ctx, &sluicev1.CreateActionRequest{
		Cluster: s.cluster,
		Ttl:     durationpb.New(5 * time.Minute), // After that, the decision to scale down is stale.
		Spec: &sluicev1.ActionSpec{
			NodeName: node,
			NodeUid:  uid,
			Note:     "scale-down",
			Kind:     &sluicev1.ActionSpec_DrainNode{DrainNode: s.drainOptions()},
		},
	})
	if err != nil {
		return err
	}
	// Go by safe_to_power_off and not by the state: a drain can succeed and still leave a pod that opted out.
	drained := drain.GetStatus()
	if !drained.GetSafeToPowerOff() {
		return fmt.Errorf("keeping %s: %s: %q", node, drained.GetState(), drained.GetMessage())
	}

	// A real autoscaler calls its cloud here. The machine goes first, because a
	// running kubelet can register its Node again.
	fmt.Printf("powering off %s (%q)\n", node, drained.GetProviderId())

	deletion, err := s.sluice.Run(ctx, &sluicev1.CreateActionRequest{
		Cluster: s.cluster,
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
	// The UID came from InspectNodes, and an agent that is new enough for that also knows WaitForNodes.
	if uid != "" {
		if err := s.confirmGone(ctx, node); err != nil {
			return err
		}
	}
	fmt.Printf("retired %s\n", node)
	return nil
}

// confirmGone goes by the name alone, so a node that has registered again under it does not count as gone.
func (s scaler) confirmGone(ctx context.Context, node string) error {
	status, err := s.sluice.WaitForNodes(ctx, s.cluster, node, &sluicev1.WaitForNodes{
		Condition: sluicev1.NodeCondition_NODE_CONDITION_GONE,
		Timeout:   durationpb.New(time.Minute),
	})
	if err == nil && status.GetState() != sluicev1.State_STATE_SUCCEEDED {
		err = fmt.Errorf("confirming that %s is gone: %s: %q", node, status.GetState(), status.GetMessage())
	}
	return err
}
