//go:build linux

// Machine is one node of package nodecluster, from power on to power off. Its
// argument is a boot.Spec. It joins the node's cgroup and starts itself again in
// new namespaces, where it is process 1. SIGTERM cuts the power.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/sluice/sluice/test/nodecluster/internal/boot"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if len(os.Args) != 2 {
		return errors.New("usage: machine SPEC")
	}
	var spec boot.Spec
	if err := json.Unmarshal([]byte(os.Args[1]), &spec); err != nil {
		return err
	}
	if os.Getpid() != 1 {
		return powerOn(spec)
	}
	if err := syscall.Sethostname([]byte(spec.Hostname)); err != nil {
		return err
	}
	if err := mountAll(spec); err != nil {
		return err
	}
	return supervise(spec.Services)
}

// powerOn returns when process 1 has ended. By then the kernel has killed every
// other process in its namespace.
func powerOn(spec boot.Spec) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for _, dir := range spec.Cgroup {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(ctx, os.Args[0], os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP,
	}
	if err := cmd.Run(); ctx.Err() == nil {
		return fmt.Errorf("process 1 ended by itself: %w", err)
	}
	return nil
}
