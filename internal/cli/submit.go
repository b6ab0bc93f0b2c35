package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A submission is what the commands that create actions have in common.
type submission struct {
	*access

	dryRun         dryRunFlag
	note           string
	labels         labelsFlag
	ttl            time.Duration
	noWait         bool
	ignoreNotFound bool
	supersede      bool
	// selector is set by the commands that make an action for each node that it matches.
	selector string

	// These identify one node or one action, so `sluice apply` has them in its file.
	nodeUID, providerID, requestID string
}

func (a *app) addSubmission(command *cobra.Command) *submission {
	s := &submission{access: a.addAccess(command)}
	addFlags(command, actionFlags, func(flags *pflag.FlagSet) {
		flags.VarPF(&s.dryRun, "dry-run", "", "say what would happen, and change nothing").NoOptDefVal = "true"
		flags.StringVar(&s.note, "note", "", "`text` that says why, for events and listings")
		flags.Var(&s.labels, "label", "put this `key=value` on the action, not on the node, to list, watch or cancel it by; may be repeated")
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

func (s *submission) addSupersede(command *cobra.Command) {
	addFlags(command, actionFlags, func(flags *pflag.FlagSet) {
		flags.BoolVar(&s.supersede, "supersede", false, "take the node over from its earlier actions, which end and restore nothing")
	})
}

// forNodes submits a copy of the action for each node, which is a name or a provider id. For a pool, the one name is empty.
func (s *submission) forNodes(ctx context.Context, nodes []string, action *sluicev1.ActionSpec) error {
	if len(nodes) > 1 && s.nodeUID+s.providerID != "" {
		return usagef("--node-uid and --provider-id identify one node, and %d are named", len(nodes))
	}
	requests := make([]*sluicev1.CreateActionRequest, len(nodes))
	for i, node := range nodes {
		target := &sluicev1.ActionSpec{NodeName: node, NodeUid: s.nodeUID, ProviderId: s.providerID, Kind: action.GetKind()}
		if spec.IsProviderID(node) {
			if s.providerID != "" && s.providerID != node {
				return usagef("--provider-id differs from the provider id that names the node")
			}
			target.NodeName, target.ProviderId = "", node
		}
		requests[i] = &sluicev1.CreateActionRequest{RequestId: s.requestID, Spec: target}
		if s.requestID != "" && len(nodes) > 1 {
			requests[i].RequestId += "/" + node
		}
	}
	return s.submit(ctx, requests)
}

// submit completes and checks every request, and only then creates any.
func (s *submission) submit(ctx context.Context, requests []*sluicev1.CreateActionRequest) error {
	if err := s.complete(requests); err != nil {
		return err
	}
	return s.connect(ctx, func(b backend, narrator *view.Narrator) error { return s.run(ctx, b, narrator, requests) })
}

// complete adds the flags to the requests, and checks both.
func (s *submission) complete(requests []*sluicev1.CreateActionRequest) error {
	switch err := s.checkFlags(); {
	case err != nil:
		return err
	case s.noWait && s.local.enabled:
		return usagef("--no-wait needs a server: a local action runs only as long as this command")
	case s.typed["label"] && s.local.enabled:
		return usagef("--label needs a server: a local action is not recorded")
	case s.ttl <= 0:
		return usagef("--ttl must be more than zero")
	}
	for _, request := range requests {
		request.Spec.DryRun = request.GetSpec().GetDryRun() || bool(s.dryRun)
		request.Spec.Note = cmp.Or(request.GetSpec().GetNote(), s.note)
		// A deadline implies supersede, but another backend may not know that.
		request.Spec.Supersede = request.GetSpec().GetSupersede() || s.supersede || spec.Deadline(request.GetSpec()) > 0
		if err := spec.Validate(request.GetSpec()); err != nil {
			return flagError(err, s.remote.flags)
		}
		// A file's own labels win, as its note does.
		request.Labels = labels.Merge(labels.Set(s.labels), request.GetLabels())
		if err := spec.ValidateLabels("labels", request.GetLabels()); err != nil {
			return usagef("with --label, an action %s", strings.TrimPrefix(err.Error(), "labels: "))
		}
		switch {
		case request.GetTtl() != nil:
		case s.remote.flags.Changed("ttl"):
			request.Ttl = durationpb.New(s.ttl)
		case spec.DefaultTTL(request.GetSpec()) != spec.DefaultStartWithin: // Another backend may not know this action's default.
			request.Ttl = durationpb.New(spec.DefaultTTL(request.GetSpec()))
		}
	}
	return nil
}

func (s *submission) run(ctx context.Context, b backend, narrator *view.Narrator, requests []*sluicev1.CreateActionRequest) error {
	if s.local.enabled {
		// Otherwise `sluice drain --local 2>&1 | head` would die halfway through the drain.
		signal.Ignore(syscall.SIGPIPE)
		narrator.Sayf("Acting directly on %s.", s.where)
		defer context.AfterFunc(ctx, func() {
			narrator.Sayf("Canceling, and restoring what was changed. Interrupt again to quit at once.")
		})()
	}
	for _, request := range requests {
		request.Cluster = cmp.Or(request.GetCluster(), s.cluster())
	}
	b = s.planTogether(ctx, b, narrator, requests)
	f := follower{app: s.app, remote: s.remote, backend: b, narrator: narrator, format: *s.format, asList: len(requests) > 1 || s.selector != ""}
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
	warn := sync.OnceFunc(func() {
		narrator.Sayf("warning: the server did not store the labels, so no selector will find this action. It is too old for them, " +
			"or the request id has found an earlier action.")
	})
	c.OnLabelsDropped = func(*sluicev1.Action) { warn() }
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
