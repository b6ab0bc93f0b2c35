package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// An exitError is the exit code of a failure that has been explained already.
type exitError int

const (
	errFailed      exitError = 1
	errUsage       exitError = 2
	errSkipped     exitError = 3
	errInterrupted exitError = 130 // as a shell reports SIGINT
)

func (c exitError) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// A usageError means that the input was wrong, and nothing was done.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exit explains an error and returns its exit code.
func (a *app) exit(ctx context.Context, err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitError](err); ok {
		return int(code)
	}
	if ctx.Err() != nil {
		return int(errInterrupted)
	}
	if _, remote := status.FromError(err); remote {
		a.sayf("error: %s", explain(err))
	} else {
		// These lines are our own; those of a server's message would be escaped into one.
		for line := range strings.SplitSeq("error: "+err.Error(), "\n") {
			a.sayf("%s", strings.ReplaceAll(line, "\t", "  "))
		}
	}
	if _, usage := errors.AsType[usageError](err); usage || status.Code(err) == codes.InvalidArgument {
		return int(errUsage)
	}
	return int(errFailed)
}

// explain words an error without gRPC's wrapping, and adds the likely remedy.
func explain(err error) string {
	var remote interface {
		error
		GRPCStatus() *status.Status
	}
	if !errors.As(err, &remote) {
		return err.Error()
	}
	message := remote.GRPCStatus().Message()
	text := strings.Replace(err.Error(), remote.Error(), strings.TrimPrefix(message, "connection error: desc = "), 1)
	switch code := remote.GRPCStatus().Code(); {
	case code == codes.Unauthenticated:
		return text + " (the token comes from --token-file, SLUICE_TOKEN or the config file)"
	case code == codes.Unimplemented:
		return text + " (this server does not offer that call)"
	case strings.HasSuffix(message, "unknown to this release") && code == codes.InvalidArgument, message == "node_name: is required":
		return text + " (the server is too old for this request)"
	case strings.Contains(message, "does not look like a TLS handshake"):
		return text + " (if the server has no TLS, add --plaintext)"
	case strings.Contains(message, "error reading server preface"):
		return text + " (if the server uses TLS, drop --plaintext)"
	case strings.Contains(message, "unknown authority"):
		return text + " (give the server's CA with --ca-file)"
	}
	return text
}

// exitCode turns finished actions into an exit code. A failure outranks a skip.
func exitCode(actions []*sluicev1.Action, ignoreNotFound bool) error {
	var worst error
	for _, action := range actions {
		result := action.GetStatus()
		switch state := result.GetState(); {
		case state == sluicev1.State_STATE_SUCCEEDED:
		case state != sluicev1.State_STATE_SKIPPED:
			return errFailed
		case !ignoreNotFound || result.GetReason() != sluicev1.Reason_REASON_NODE_NOT_FOUND:
			worst = errSkipped
		}
	}
	return worst
}

// kubectlNames holds the flags that are named as in kubectl. Every other flag is named after its field.
var kubectlNames = map[string]string{
	"eviction_timeout": "timeout",
	"max_grace_period": "grace-period",
	"node_selector":    "selector",
	"skip_eviction":    "disable-eviction",
	"condition":        "for",
	"clusters":         "cluster",
}

var (
	apiName = regexp.MustCompile(`(fallback )?FALLBACK_[A-Z_]+|NODE_CONDITION_[A-Z]+|[a-z]+(_[a-z]+)+`)
	index   = regexp.MustCompile(`\[.*?\]`)
)

// flagError turns a validation error about a field of the API into one about the flag that set it.
func flagError(err error, flags *pflag.FlagSet) error {
	bad, ok := errors.AsType[*spec.FieldError](err)
	if !ok {
		return usageError{err}
	}
	asFlag := func(name string) string {
		if _, value, ok := strings.Cut(name, "FALLBACK_"); ok {
			return "--fallback=" + strings.ToLower(strings.ReplaceAll(value, "_", "-"))
		}
		if value, ok := strings.CutPrefix(name, "NODE_CONDITION_"); ok {
			return "--for=" + strings.ToLower(value)
		}
		if flag := flags.Lookup(cmp.Or(kubectlNames[name], strings.ReplaceAll(name, "_", "-"))); flag != nil {
			return "--" + flag.Name
		}
		return name
	}
	field := index.ReplaceAllString(bad.Field, "")
	field = field[strings.LastIndex(field, ".")+1:]
	switch {
	case field == "node_name", field == "nodes", strings.HasPrefix(bad.Field, "label_node"):
		return usagef("%s", bad.Problem)
	case strings.Contains(bad.Problem, `"`): // It quotes the user's own text, which must stay as it is.
		return usagef("%s: %s", asFlag(field), bad.Problem)
	}
	return usagef("%s: %s", asFlag(field), apiName.ReplaceAllStringFunc(bad.Problem, asFlag))
}
