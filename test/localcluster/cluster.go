// Package localcluster runs a real Kubernetes control plane on loopback: etcd,
// the API server, the controller manager and the scheduler, with kwok standing
// in for the kubelets. Fake clientsets enforce neither PodDisruptionBudgets (PDBs)
// nor preconditions, so they prove nothing about a drain.
package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/test/process"
	"github.com/sluice/sluice/test/toolchain"
)

// startTimeout is generous because tests share a loaded machine.
const startTimeout = 3 * time.Minute

// Cluster is a running control plane.
type Cluster struct {
	// Admin is the cluster's administrator.
	Admin Identity
	// Config and Client act as Admin, with no client-side rate limit.
	Config *rest.Config
	Client kubernetes.Interface

	dir                         string
	apiAddr, etcdAddr, peerAddr string
	programs                    map[toolchain.Tool]string
	audit                       auditLog
	// network and nodeFacingIP are set only under real kubelets.
	network      Network
	nodeFacingIP net.IP

	mu      sync.Mutex
	running map[toolchain.Tool]*process.Process
}

// Start installs any missing part, and returns once the controllers are at work.
// The context bounds only the start; the cluster runs until Stop or the end of
// this process.
func Start(ctx context.Context) (*Cluster, error) {
	return start(ctx, &Cluster{}, toolchain.Kwok, toolchain.KubeControllerManager, toolchain.KubeScheduler)
}

// start runs etcd, the API server and these controllers.
func start(ctx context.Context, c *Cluster, controllers ...toolchain.Tool) (*Cluster, error) {
	c.programs, c.running = map[toolchain.Tool]string{}, map[toolchain.Tool]*process.Process{}
	if err := c.start(ctx, controllers); err != nil {
		return nil, errors.Join(fmt.Errorf("start the local cluster: %w", err), c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, controllers []toolchain.Tool) (err error) {
	for _, tool := range append(controllers, toolchain.Etcd, toolchain.KubeAPIServer) {
		if c.programs[tool], err = toolchain.Path(ctx, tool); err != nil {
			return err
		}
	}
	for _, addr := range []*string{&c.apiAddr, &c.etcdAddr, &c.peerAddr} {
		if *addr, err = process.FreeAddr(); err != nil {
			return err
		}
	}
	if c.dir, err = process.TempDir("cluster"); err != nil {
		return err
	}
	if err := c.writeConfiguration(); err != nil {
		return err
	}
	if err := c.writeCredentials(controllers); err != nil {
		return err
	}
	c.Config = unthrottled(c.Admin.Config)
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}

	if err := c.launch(toolchain.Etcd); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	if len(controllers) == 0 {
		return nil
	}
	for _, tool := range controllers {
		if err := c.launch(tool); err != nil {
			return err
		}
	}
	return c.await(ctx, "the controllers", func(ctx context.Context) error {
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// Stop ends every process and removes the cluster's files.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.running {
		p.Kill()
	}
	clear(c.running)
	return os.RemoveAll(c.dir)
}

// KillAPIServer is kill -9. The cluster's state survives in etcd.
func (c *Cluster) KillAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p, ok := c.running[toolchain.KubeAPIServer]; ok {
		p.Kill()
		delete(c.running, toolchain.KubeAPIServer)
	}
}

// StartAPIServer undoes KillAPIServer: it serves at the same address, and
// credentials stay valid.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	if err := c.launch(toolchain.KubeAPIServer); err != nil {
		return err
	}
	return c.await(ctx, "the API server", func(ctx context.Context) error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

func (c *Cluster) launch(tool toolchain.Tool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.running[tool]; ok {
		return fmt.Errorf("%s is already running", tool)
	}
	p, err := process.Start(process.Command{
		Path: c.programs[tool],
		Args: c.arguments(tool),
		// Nothing is inherited, so that no proxy, ~/.kwok or ETCD_* setting of the
		// user's applies. Less garbage collection leaves more CPU for what is tested.
		Env:     []string{"HOME=" + c.dir, "GOGC=300"},
		Dir:     c.dir,
		LogFile: c.path(string(tool) + ".log"),
		Network: c.network,
	})
	if err != nil {
		return err
	}
	c.running[tool] = p
	return nil
}

// await retries check until it passes, and gives up at once if a part has died.
func (c *Cluster) await(ctx context.Context, what string, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, c.Err()
	})
	if err != nil {
		return fmt.Errorf("wait for %s: %w", what, errors.Join(err, last))
	}
	return nil
}

// Err describes any part of the cluster that has ended by itself.
func (c *Cluster) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, p := range c.running {
		if !p.Running() {
			errs = append(errs, p.ExitError())
		}
	}
	return errors.Join(errs...)
}

// PIDs returns the process ids of the cluster's parts.
func (c *Cluster) PIDs() (pids []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.running {
		pids = append(pids, p.PID())
	}
	return pids
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func unthrottled(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config
}
