package conformance

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// An operator is the other side of a backend, where actions come from. What it
// cannot do is a skipError.
type operator interface {
	// create returns the action's id, or "" if only its lease will tell.
	create(ctx context.Context, request *sluicev1.CreateActionRequest) (string, error)
	cancel(ctx context.Context, id string) error
	get(ctx context.Context, id string) (*sluicev1.Action, error)
}

const errNeedsService = skipError("needs OperatorService")

type service struct {
	client sluicev1.OperatorServiceClient
}

func (s service) create(ctx context.Context, request *sluicev1.CreateActionRequest) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	response, err := s.client.CreateAction(ctx, request)
	if err != nil {
		return "", fmt.Errorf("CreateAction: %w", err)
	}
	return response.GetAction().GetId(), nil
}

func (s service) cancel(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := s.client.CancelAction(ctx, &sluicev1.CancelActionRequest{Id: id})
	return optional("CancelAction", err)
}

func (s service) get(ctx context.Context, id string) (*sluicev1.Action, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	response, err := s.client.GetAction(ctx, &sluicev1.GetActionRequest{Id: id})
	return response.GetAction(), optional("GetAction", err)
}

func optional(method string, err error) error {
	switch {
	case err == nil:
		return nil
	case status.Code(err) == codes.Unimplemented:
		return skipError("needs " + method)
	default:
		return fmt.Errorf("%s: %w", method, err)
	}
}

// commands are the user's own, and get their data by standard input and the
// environment, so that nothing a backend says becomes shell syntax.
type commands struct {
	cluster, createCommand, cancelCommand string
}

func (c commands) create(ctx context.Context, request *sluicev1.CreateActionRequest) (string, error) {
	input, err := protojson.Marshal(request)
	if err != nil {
		return "", err
	}
	return "", c.run(ctx, c.createCommand, append(input, '\n'))
}

func (c commands) cancel(ctx context.Context, id string) error {
	if c.cancelCommand == "" {
		return skipError("needs a command that cancels")
	}
	return c.run(ctx, c.cancelCommand, nil, "SLUICE_ACTION_ID="+id)
}

func (commands) get(context.Context, string) (*sluicev1.Action, error) {
	return nil, errNeedsService
}

func (c commands) run(ctx context.Context, command string, input []byte, env ...string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", command) //nolint:gosec // Running the user's command is the point.
	cmd.Stdin = bytes.NewReader(input)
	cmd.Env = append(append(os.Environ(), "SLUICE_CLUSTER="+c.cluster), env...)
	cmd.WaitDelay = time.Second
	// The error leaves the command out, because it may hold a credential.
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("the command failed (%w): %s", err, spec.Clip(strings.TrimSpace(string(output)), 500))
	}
	return nil
}
