package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// addSelectingSubmission is addNodeSubmission for commands that can also act on each node that a selector matches.
func (a *app) addSelectingSubmission(command *cobra.Command) *submission {
	s := a.addNodeSubmission(command)
	command.Flags().StringVarP(&s.selector, "selector", "l", "", "act on each node that matches this label `selector` now")
	return s
}

// forTargets submits a copy of the action for each node that the arguments or the flags pick.
func (s *submission) forTargets(ctx context.Context, args []string, action *sluicev1.ActionSpec) error {
	if !s.typed["selector"] { // From the environment, it would have a bare command act on a whole pool.
		s.selector = ""
	}
	switch {
	case s.selector != "" && len(args) > 0 && (len(args) > 1 || !slices.Contains(nodeWords, args[0])):
		return usagef("name nodes or give -l, not both")
	case strings.TrimSpace(s.selector) != "":
		return s.forSelected(ctx, action)
	case len(args) > 0:
		return s.forNodes(ctx, nodeNames(args), action)
	case s.typed["provider-id"]: // Not from the environment, or a bare command would act on a node.
		return s.forNodes(ctx, []string{""}, action)
	case s.typed["selector"]:
		return usagef("--selector is empty")
	default:
		return usagef("name a node")
	}
}

// forSelected pins each node by its UID, so that none that has since taken its name is touched.
func (s *submission) forSelected(ctx context.Context, action *sluicev1.ActionSpec) error {
	if s.nodeUID+s.providerID != "" {
		return usagef("--node-uid and --provider-id identify one node, and -l selects many")
	}
	query := &sluicev1.InspectNodes{NodeSelector: s.selector}
	// What is wrong with the action is wrong for any node, and is said before the cluster is asked.
	if err := s.complete([]*sluicev1.CreateActionRequest{
		{Spec: &sluicev1.ActionSpec{NodeName: "any", Kind: action.GetKind()}},
		{Spec: &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_InspectNodes{InspectNodes: query}}},
	}); err != nil {
		return err
	}
	return s.connect(ctx, func(b backend, narrator *view.Narrator) error {
		page, err := b.InspectNodes(ctx, &sluicev1.InspectNodesRequest{Cluster: s.cluster(), Query: query})
		if err != nil {
			return err
		}
		var requests []*sluicev1.CreateActionRequest
		for _, node := range page.GetNodes() {
			request := &sluicev1.CreateActionRequest{Spec: &sluicev1.ActionSpec{NodeName: node.GetName(), NodeUid: node.GetUid(), Kind: action.GetKind()}}
			if s.requestID != "" {
				request.RequestId = s.requestID + "/" + node.GetUid()
			}
			requests = append(requests, request)
		}
		if len(requests) == 0 {
			return s.noneSelected(narrator)
		}
		if err := s.complete(requests); err != nil {
			return err
		}
		return s.run(ctx, b, narrator, requests)
	})
}

func (s *submission) noneSelected(narrator *view.Narrator) error {
	narrator.Sayf("No node matches %q.", s.selector)
	if s.format.Structured() {
		if err := printList(s.app, *s.format, "actions", nil, view.Actions); err != nil {
			return err
		}
	}
	if s.ignoreNotFound {
		return nil
	}
	return errSkipped
}

var nodeWords = []string{"node", "nodes", "no"}

// nodeNames accepts provider ids, and what kubectl does: NAME, node/NAME, and "nodes NAME...". Each node counts once.
func nodeNames(args []string) []string {
	if len(args) > 1 && slices.Contains(nodeWords, args[0]) {
		args = args[1:]
	}
	var names []string
	for _, arg := range args {
		if name := nodeName(arg); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func nodeName(arg string) string {
	if word, name, ok := strings.Cut(arg, "/"); ok && slices.Contains(nodeWords, word) {
		return name
	}
	return arg
}
