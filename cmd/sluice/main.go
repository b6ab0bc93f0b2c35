// Command sluice drains, taints and deletes Kubernetes nodes. Installed under
// the name kubectl-sluice, it is a kubectl plugin that needs no server.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // For --local, as in kubectl.

	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/cli/view"
)

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup, a hang-up must not cancel a local drain.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(cli.Main(ctx, os.Args, cli.Streams{
		In: os.Stdin, Out: os.Stdout, Err: os.Stderr,
		Terminal: terminal(os.Stderr), OutTerminal: terminal(os.Stdout),
	}))
}

// terminal returns nil unless the file is a screen that can redraw.
func terminal(file *os.File) *view.Terminal {
	fd := int(file.Fd())
	if name := os.Getenv("TERM"); !term.IsTerminal(fd) || name == "" || name == "dumb" {
		return nil
	}
	return &view.Terminal{
		Color: os.Getenv("NO_COLOR") == "",
		Size: func() (width, height int) {
			width, height, err := term.GetSize(fd)
			if err != nil || width == 0 || height == 0 {
				return 80, 24
			}
			return width, height
		},
	}
}
