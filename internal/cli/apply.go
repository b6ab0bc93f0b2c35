package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/base/yamlfile"
	"github.com/sluice/sluice/internal/cli/specfile"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Run the actions in a YAML or JSON file",
		Long: `Run the actions in YAML or JSON files. Each document is an ActionSpec, a whole
CreateActionRequest, or a list of them. Nothing runs unless all are valid.

The API's defaults apply, not those of the drain command: pods with emptyDir
data or no controller are evicted, with a warning.`,
		Example: a.examples(`
sluice apply -f - <<EOF
nodeName: worker-1
drainNode:
  evictionTimeout: 5m
  replaceFirst: true
EOF`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var paths []string
	command.Flags().StringArrayVarP(&paths, "filename", "f", nil, "`file` with actions, or - for stdin; may be repeated")
	s := a.addSubmission(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		if len(paths) == 0 {
			return usagef("name a file with -f")
		}
		var requests []*sluicev1.CreateActionRequest
		for _, path := range paths {
			more, err := s.readActions(command.Context(), path)
			if err != nil {
				return usageError{err}
			}
			requests = append(requests, more...)
		}
		return s.submit(command.Context(), requests)
	}
	return command
}

func (s *submission) readActions(ctx context.Context, path string) ([]*sluicev1.CreateActionRequest, error) {
	requests, err := parseFile(ctx, s.In, path, specfile.Parse)
	if err != nil {
		return nil, errors.New(view.Escape(err.Error())) // It may name a label's key, and a line break in that would start a line of the error.
	}
	for _, request := range requests {
		switch cluster := request.GetCluster(); {
		case cluster == "":
		case s.local.enabled:
			err = fmt.Errorf("it names cluster %q, but --local acts on the kubeconfig's cluster", cluster)
		case s.typed["cluster"] && cluster != s.remote.cluster:
			err = fmt.Errorf("it names cluster %q, but --cluster says %q", cluster, s.remote.cluster)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fileName(path), err)
	}
	return requests, nil
}

// parseFile reads and parses a file or, for "-", stdin. Its errors name the file.
func parseFile[T any](ctx context.Context, stdin io.Reader, path string, parse func([]byte) (T, error)) (T, error) {
	return interruptibly(ctx, func() (parsed T, err error) {
		var data []byte
		if path == "-" {
			data, err = yamlfile.Read(stdin)
		} else {
			data, err = yamlfile.ReadFile(path)
			if err != nil {
				return parsed, err // It names the file already.
			}
		}
		if err == nil {
			parsed, err = parse(data)
		}
		if err != nil {
			return parsed, fmt.Errorf("%s: %w", fileName(path), err)
		}
		return parsed, nil
	})
}

func fileName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}

// interruptibly returns at once on Ctrl-C, and leaves load behind until the process exits.
// Nothing can stop a parser, the opening of a FIFO or a read from a terminal.
func interruptibly[T any](ctx context.Context, load func() (T, error)) (T, error) {
	var loaded, none T
	done := make(chan error, 1)
	go func() {
		var err error
		loaded, err = load()
		done <- err
	}()
	select {
	case err := <-done:
		return loaded, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
