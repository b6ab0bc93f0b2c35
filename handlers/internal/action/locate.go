package action

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// lockRetry is how often an action asks for the lock of a node that another is at work on.
const lockRetry = 100 * time.Millisecond

// locate names the node of an action that has only a provider id, and waits for that node's lock.
func (a *Attempt) locate(ctx context.Context, api *kube.Client) (err error) {
	name := a.Last.GetNodeName()
	if !a.Resumed || name == "" {
		name, err = a.NameByProviderID(ctx, api)
	}
	switch {
	case err != nil:
		return err
	case name == "" && a.Resumed:
		// Not a skip: a delete would take that for its own doing, and clear away the pods of the node named "".
		return halt.Failed(sluicev1.Reason_REASON_INTERNAL,
			"no node has the provider id %q any more, and the backend has not kept the status's node_name", a.Target.ProviderID)
	case name == "":
		return halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "no node has the provider id %q", a.Target.ProviderID)
	}
	a.Target.Name, a.foundName, a.Log = name, name, a.Log.WithField("node", name)
	a.unlock, err = a.Lock(ctx, name)
	return err
}

// NameByProviderID returns the name of the one node that has the target's provider id, or "" if there is none.
func (a *Attempt) NameByProviderID(ctx context.Context, api *kube.Client) (string, error) {
	names, err := a.Gate.WithProviderID(ctx, api, a.Target.ProviderID, a.Target.UID)
	if err == nil && len(names) != 1 {
		// A node that is found is read live next. Any other answer is final, so it has to rest on a list.
		a.Gate.Recount()
		names, err = a.Gate.WithProviderID(ctx, api, a.Target.ProviderID, a.Target.UID)
	}
	switch {
	case err != nil || len(names) == 0:
		return "", err
	case len(names) > 1:
		return "", halt.Failed(sluicev1.Reason_REASON_CONDITION_NOT_MET, "%d nodes have the provider id %q: %s; give the node's name or UID too",
			len(names), a.Target.ProviderID, spec.Clip(strings.Join(names, ", "), 512))
	}
	return names[0], nil
}

// TryLock takes a node's lock if no other action is at work on it. A dry run only looks.
func (a *Attempt) TryLock(node string) (unlock func(), ok bool) {
	if a.DryRun {
		return func() {}, a.holderID(node) == ""
	}
	return a.Session.TryLock(node)
}

// Lock waits for a node's lock. An action that has changed nothing yet waits only as long as it may still start.
func (a *Attempt) Lock(ctx context.Context, node string) (unlock func(), err error) {
	if a.DryRun {
		return func() {}, nil
	}
	reason, message := a.Progress.GetReason(), a.Progress.GetMessage()
	for told := ""; ; {
		if unlock, ok := a.Session.TryLock(node); ok {
			if told != "" {
				a.Say(reason, message)
			}
			return unlock, nil
		}
		why := a.LockHolder(node) + " is at work on node " + node
		if !a.Resumed && !a.startBy.IsZero() && time.Now().After(a.startBy) {
			return nil, &halt.Error{State: sluicev1.State_STATE_EXPIRED, Reason: sluicev1.Reason_REASON_NO_ROOM, Message: "not started in time: " + why}
		}
		// The reason and message of an action that is restoring its node are its result.
		if why != told && a.Progress.GetNextState() == sluicev1.State_STATE_UNSPECIFIED {
			told = why
			a.Say(sluicev1.Reason_REASON_NO_ROOM, "waiting, because "+why)
		}
		if err := clock.Sleep(ctx, lockRetry); err != nil {
			return nil, err
		}
	}
}

// LockHolder names, for a message, the action that is at work on a node.
func (a *Attempt) LockHolder(node string) string {
	if id := a.holderID(node); id != "" {
		return "action " + id
	}
	return "another action"
}

func (a *Attempt) holderID(node string) string {
	if session, ok := a.Session.(interface{ LockHolder(node string) string }); ok {
		return session.LockHolder(node)
	}
	return ""
}
