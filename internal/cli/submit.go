package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A backend runs actions: a server, or the handlers in this process.
type backend interface {
	Create(context.Context, *sluicev1.CreateActionRequest) (*sluicev1.Action, error)
	Wait(ctx context.Context, id string, progress func(*sluicev1.Action)) (*sluicev1.Action, error)
}

// A submission is what the commands that create actions have in common.
type submission struct {
	*app

	remote *remote
	local  *localOptions
	format *view.Format

	dryRun         dryRunFlag
	note           string
	ttl            time.Duration
	noWait         bool
	ignoreNotFound bool

	// These identify one node or one action, so `sluice apply` has them in its file.
	nodeUID, providerID, requestID string
}

func (a *app) addSubmission(command *cobra.Command) *submission {
	s := &submission{app: a, remote: addClusterRemote(command), local: a.addLocal(command), format: addOutput(command)}
	addFlags(command, actionFlags, func(flags *pflag.FlagSet) {
		flags.VarPF(&s.dryRun, "dry-run", "", "say what would happen, and change nothing").NoOptDefVal = "true"
		flags.StringVar(&s.note, "note", "", "`text` that says why, for events and listings")
		flags.DurationVar(&s.ttl, "ttl", spec.DefaultStartWithin, "give up unless it starts within this time")
		flags.BoolVar(&s.noWait, "no-wait", false, "print the action's id, and do not wait for its result")
		flags.BoolVar(&s.ignoreNotFound, "ignore-not-found", false, "exit 0 if the node does not exist")
	})
	return s
}

// addNodeSubmission is addSubmission for commands that name their nodes.
func (a *app) addNodeSubmission(command *cobra.Command) *submission {
	s := a.addSubmission(command)
	addFlags(command, actionFlags, func(flags *pflag.FlagSet) {
		flags.StringVar(&s.nodeUID, "node-uid", "", "act only if the node has this `UID`")
		flags.StringVar(&s.providerID, "provider-id", "", "act only if the node has this provider `ID`")
		flags.StringVar(&s.requestID, "request-id", "", "idempotency `key`: running the command again follows the same action")
	})
	command.ValidArgsFunction = complete(s.knownNodes)
	return s
}

// forNodes submits a copy of the action for each node. For a pool, the one name is empty.
func (s *submission) forNodes(ctx context.Context, nodes []string, action *sluicev1.ActionSpec) error {
	if len(nodes) > 1 && s.nodeUID+s.providerID != "" {
		return usagef("--node-uid and --provider-id identify one node, and %d are named", len(nodes))
	}
	requests := make([]*sluicev1.CreateActionRequest, len(nodes))
	for i, node := range nodes {
		requests[i] = &sluicev1.CreateActionRequest{
			RequestId: s.requestID,
			Spec:      &sluicev1.ActionSpec{NodeName: node, NodeUid: s.nodeUID, ProviderId: s.providerID, Kind: action.GetKind()},
		}
		if s.requestID != "" && len(nodes) > 1 {
			requests[i].RequestId += "/" + node
		}
	}
	return s.submit(ctx, requests)
}

// submit completes and checks every request, and only then creates any.
func (s *submission) submit(ctx context.Context, requests []*sluicev1.CreateActionRequest) error {
	if err := s.checkMode(); err != nil {
		return err
	}
	for _, name := range []string{"node-uid", "provider-id", "pod-selector", "cluster", "context", "kubeconfig", "policy",
		"kube-cluster", "kube-server", "user", "as", "as-uid", "token", "username", "client-certificate"} {
		// Most likely a script's unset variable, and each of these narrows what the action touches, or may do.
		if s.typed[name] && s.remote.flags.Lookup(name).Value.String() == "" {
			return usagef("--%s is empty", name)
		}
	}
	if s.ttl <= 0 {
		return usagef("--ttl must be more than zero")
	}
	for _, request := range requests {
		request.Spec.DryRun = request.GetSpec().GetDryRun() || bool(s.dryRun)
		request.Spec.Note = cmp.Or(request.GetSpec().GetNote(), s.note)
		if request.GetTtl() == nil && s.remote.flags.Changed("ttl") {
			request.Ttl = durationpb.New(s.ttl)
		}
		if err := spec.Validate(request.GetSpec()); err != nil {
			return flagError(err, s.remote.flags)
		}
	}
	if s.verbose() {
		s.Terminal = nil // Log lines would tear the live view.
	}
	narrator := view.NewNarrator(s.Err, s.Terminal)
	if s.local.enabled {
		return s.runLocally(ctx, narrator, requests)
	}
	return s.remote.with(ctx, func(conn *grpc.ClientConn) error {
		for _, request := range requests {
			request.Cluster = cmp.Or(request.GetCluster(), s.remote.cluster)
		}
		return s.run(ctx, newClient(conn, narrator), narrator, requests)
	})
}

func (s *submission) run(ctx context.Context, b backend, narrator *view.Narrator, requests []*sluicev1.CreateActionRequest) error {
	f := follower{app: s.app, remote: s.remote, backend: b, narrator: narrator, format: *s.format, asList: len(requests) > 1}
	actions, refusal := s.create(ctx, b, narrator, requests)
	switch {
	case len(actions) == 0:
		return refusal
	case refusal != nil:
		// Those that exist will run, so they are still followed.
		narrator.Sayf("error: %s", explain(refusal))
		narrator.Sayf("Only the first %d of %d actions were created.", len(actions), len(requests))
		refusal = errFailed
	}
	if s.noWait {
		return cmp.Or(f.show(actions, idLine), refusal)
	}
	actions, err := f.follow(ctx, actions)
	if s.local.enabled && s.local.policyPath == "" && slices.ContainsFunc(actions, forbiddenByPolicy) {
		narrator.Sayf("That rule is the default policy's. Give your own with --policy FILE.")
	}
	return cmp.Or(err, refusal, exitCode(actions, s.ignoreNotFound))
}

func forbiddenByPolicy(action *sluicev1.Action) bool {
	return action.GetStatus().GetReason() == sluicev1.Reason_REASON_POLICY
}

// create stops at the first error, because a later action may rely on an earlier one.
func (s *submission) create(ctx context.Context, b backend, narrator *view.Narrator, requests []*sluicev1.CreateActionRequest) ([]*sluicev1.Action, error) {
	var actions []*sluicev1.Action
	for _, request := range requests {
		subject, verb := view.Subject(request.GetSpec()), view.Verb(request.GetSpec())
		if request.GetSpec().GetDryRun() {
			verb = "dry run"
		}
		limited, cancel := context.WithTimeout(ctx, callTimeout)
		action, err := b.Create(limited, request)
		unanswered := limited.Err() != nil
		cancel()
		if err != nil {
			if unanswered {
				narrator.Sayf("%s: the server did not answer, and may have stored the %s. Check with: %s",
					subject, verb, s.commandLine(s.remote, "list", "--cluster="+shellQuote(request.GetCluster())))
			}
			return actions, fmt.Errorf("%s: %w", subject, err)
		}
		if !s.local.enabled {
			narrator.Sayf("%s: %s is action %s in cluster %s", subject, verb, view.ShortID(action.GetId()), request.GetCluster())
		}
		actions = append(actions, action)
	}
	return actions, nil
}

// newClient returns a client that says when it has lost the server, but not on every retry.
func newClient(conn *grpc.ClientConn, narrator *view.Narrator) *client.Client {
	sometimes := rate.Sometimes{Interval: time.Minute}
	c := client.New(conn)
	c.OnRetry = func(err error) {
		sometimes.Do(func() { narrator.Sayf("Retrying the server: %s", explain(err)) })
	}
	return c
}

// dryRunFlag is a boolean that also takes kubectl's values. Either kind of dry run asks the cluster.
type dryRunFlag bool

func (d *dryRunFlag) Set(text string) error {
	switch strings.ToLower(text) {
	case "true", "1", "client", "server":
		*d = true
	case "false", "0", "none":
		*d = false
	default:
		return errors.New("use true or false, or kubectl's client, server or none")
	}
	return nil
}

func (d *dryRunFlag) String() string { return fmt.Sprint(bool(*d)) }
func (*dryRunFlag) Type() string     { return "bool" }
func (*dryRunFlag) IsBoolFlag() bool { return true }
