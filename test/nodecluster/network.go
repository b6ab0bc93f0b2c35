//go:build linux && realnodes

package nodecluster

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

const threadsNetwork = "/proc/thread-self/ns/net"

// Network is a network namespace. It has no name: this process holds it open,
// and the kernel removes it when that and its last process are gone.
type Network struct{ file *os.File }

// newNetwork returns a network that forwards packets, and has only loopback.
func newNetwork(t harness.TB) *Network {
	t.Helper()
	n := &Network{}
	harness.Check(t, visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if n.file, err = os.Open(threadsNetwork); err != nil {
			return err
		}
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	}))
	n.IP(t, "link set lo up")
	return n
}

// Do calls f, whose sockets and child processes then belong to the network.
// That does not extend to goroutines that f starts.
func (n *Network) Do(f func() error) error {
	return visit(func() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }, f)
}

// visit calls f on a thread that enter has moved to another network.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadsNetwork)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // Any goroutine could be given this thread next.
		}
	}()
	return f()
}

// DialContext connects from inside the network to an IP address and port.
func (n *Network) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return n.DialFrom(ctx, nil, network, address)
}

// DialFrom is DialContext with a chosen source address.
func (n *Network) DialFrom(ctx context.Context, source net.Addr, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = (&net.Dialer{LocalAddr: source}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Try is harness.Try inside the network, at the top of the checkout.
func (n *Network) Try(t harness.TB, env []string, path string, args ...string) (out string, err error) {
	root := harness.Root(t)
	err = n.Do(func() error {
		out, err = harness.Try(t, root, env, path, args...)
		return err
	})
	return out, err
}

// IP runs one command of ip(8) inside the network, and returns its output.
func (n *Network) IP(t harness.TB, command string) string {
	t.Helper()
	out, err := n.Try(t, nil, harness.Tool(t, toolchain.IP), strings.Fields(command)...)
	harness.Check(t, err)
	return out
}

// path names the network to another process.
func (n *Network) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }
