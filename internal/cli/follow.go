package cli

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const frameInterval = 100 * time.Millisecond

// A follower narrates actions until they end, and prints their results.
type follower struct {
	app      *app
	remote   *remote
	backend  backend
	narrator *view.Narrator
	format   view.Format
	// asList is set when several actions were asked for, so that the shape of the JSON follows from the command.
	asList bool
}

// follow returns the actions once all are final. Otherwise it says how to pick
// up the rest, and returns an exitError.
func (f follower) follow(ctx context.Context, actions []*sluicev1.Action) ([]*sluicev1.Action, error) {
	actions = f.wait(ctx, actions)
	var finished []*sluicev1.Action
	var unfinished []string
	for _, action := range actions {
		if spec.Final(action.GetStatus().GetState()) {
			finished = append(finished, action)
		} else {
			unfinished = append(unfinished, shellQuote(action.GetId()))
		}
	}
	result := func(action *sluicev1.Action) string { return view.Result(action, f.app.width(f.format)) }
	if err := f.show(finished, result); err != nil || len(unfinished) == 0 {
		return actions, err
	}
	f.narrator.Sayf("Detached. The action keeps running in the cluster.")
	f.narrator.Sayf("  resume: %s", f.app.commandLine(f.remote, slices.Insert(slices.Clone(unfinished), 0, "watch")...))
	f.narrator.Sayf("  cancel: %s", f.app.commandLine(f.remote, slices.Insert(slices.Clone(unfinished), 0, "cancel")...))
	if ctx.Err() != nil {
		return actions, errInterrupted
	}
	return actions, errFailed
}

// wait returns the last snapshot of each action.
func (f follower) wait(ctx context.Context, actions []*sluicev1.Action) []*sluicev1.Action {
	defer f.narrator.Close()
	latest := slices.Clone(actions)
	var waits sync.WaitGroup
	for i, action := range actions {
		f.narrator.Update(action) // Before any other, so that the live view keeps their order.
		if spec.Final(action.GetStatus().GetState()) {
			continue
		}
		waits.Go(func() {
			_, err := f.backend.Wait(ctx, action.GetId(), func(snapshot *sluicev1.Action) {
				if earlier := latest[i].GetId(); earlier != snapshot.GetId() { // jointDryRuns has replaced the action, for an old agent.
					f.narrator.Forget(earlier)
				}
				latest[i] = snapshot
				f.narrator.Update(snapshot)
			})
			if err != nil && ctx.Err() == nil {
				f.narrator.Sayf("error: %s", explain(err))
			}
		})
	}
	done := make(chan struct{})
	go func() {
		waits.Wait()
		close(done)
	}()
	ticks := time.Tick(frameInterval)
	for {
		select {
		case <-ticks:
			f.narrator.Tick()
		case <-done:
			return latest
		}
	}
}

// show prints actions in the format asked for or, for people, each as text describes it.
func (f follower) show(actions []*sluicev1.Action, text func(*sluicev1.Action) string) error {
	switch {
	case f.asList && f.format.Structured():
		return printList(f.app, f.format, "actions", actions, view.Actions)
	case len(actions) == 1:
		return f.app.printOne(f.format, actions[0], text(actions[0]))
	}
	return f.app.write(strings.Join(each(actions, text), ""))
}
