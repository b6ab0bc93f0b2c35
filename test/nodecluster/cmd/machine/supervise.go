//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice/sluice/test/nodecluster/internal/boot"
)

const (
	socketTimeout = time.Minute
	restartDelay  = time.Second
)

// supervise does process 1's two jobs: it restarts services that end, as
// kube-proxy does when its Node is deleted, and it reaps orphans.
func supervise(services []boot.Service) error {
	running := map[int]boot.Service{}
	for _, service := range services {
		if err := awaitSocket(service.After); err != nil {
			return err
		}
		pid, err := start(service)
		if err != nil {
			return err
		}
		running[pid] = service
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return err
		}
		service, ok := running[pid]
		if !ok {
			continue
		}
		delete(running, pid)
		log.Printf("restarting %s, which ended with status %d", filepath.Base(service.Path), status.ExitStatus())
		time.Sleep(restartDelay)
		if pid, err = start(service); err != nil {
			return err
		}
		running[pid] = service
	}
}

// start leaves the waiting to supervise, which os/exec would not.
func start(service boot.Service) (pid int, err error) {
	output, err := os.OpenFile("/var/log/"+filepath.Base(service.Path)+".log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer output.Close()
	pid, err = syscall.ForkExec(service.Path, append([]string{service.Path}, service.Args...), &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{os.Stdin.Fd(), output.Fd(), output.Fd()},
	})
	return pid, os.NewSyscallError("start "+service.Path, err)
}

func awaitSocket(path string) error {
	if path == "" {
		return nil
	}
	for deadline := time.Now().Add(socketTimeout); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		if err == nil {
			return conn.Close()
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", socketTimeout, err)
		}
	}
}
