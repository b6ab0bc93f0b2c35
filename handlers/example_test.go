package handlers_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice/sluice/handlers"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// unattended is a Session with no backend behind it: it prints progress, and agrees to everything.
type unattended struct{}

func (unattended) Report(status *sluicev1.Status)                        { log.Print(status.GetMessage()) }
func (unattended) Confirm(ctx context.Context, _ *sluicev1.Status) error { return ctx.Err() }
func (unattended) Canceled() <-chan struct{}                             { return nil }
func (unattended) TryLock(string) (func(), bool)                         { return func() {}, true }

// A program can drain a node by itself, with no server and no agent.
func Example() {
	config, err := clientcmd.BuildConfigFromFlags("", clientcmd.RecommendedHomeFile)
	if err != nil {
		log.Fatal(err)
	}
	h, err := handlers.New(handlers.Options{Config: config})
	if err != nil {
		log.Fatal(err)
	}

	status := h.Handle(context.Background(), &sluicev1.Lease{
		ActionId: "kernel-upgrade-n1", // Handled again after a crash, the same id resumes the same drain.
		Spec: &sluicev1.ActionSpec{
			NodeName: "n1",
			Kind:     &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{ReplaceFirst: true}},
		},
	}, unattended{})

	fmt.Println(status.GetState(), status.GetSafeToPowerOff())
}
