package client_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/client"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The program in examples/autoscaler goes on to delete the Node.
func Example() {
	conn, err := client.Dial(client.Options{Server: "sluice.example.com:443", TokenFile: "/run/secrets/sluice/token"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = conn.Close() }()

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Minute)
	defer cancel()
	action, err := client.New(conn).Run(ctx, &sluicev1.CreateActionRequest{
		Cluster: "prod",
		Spec: &sluicev1.ActionSpec{
			NodeName: "worker-7",
			Kind:     &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}},
		},
	})
	switch {
	case err != nil:
		fmt.Println("no result:", err)
	case action.GetStatus().GetSafeToPowerOff():
		fmt.Println("power off", action.GetStatus().GetProviderId())
	default:
		fmt.Println("keep the machine:", action.GetStatus().GetMessage())
	}
}
