// Package toolchain installs the pinned programs that the tests, the demo and
// the Makefile need. They go into the user's cache directory, so that they stay
// out of the product's go.mod and are built once for every checkout.
//
// It imports only the standard library, so the Makefile can run it at once.
package toolchain

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Tool is the name of a pinned program.
type Tool string

// The pinned programs.
const (
	Buf                   Tool = "buf"
	Etcd                  Tool = "etcd"
	GolangciLint          Tool = "golangci-lint"
	Grpcurl               Tool = "grpcurl"
	Helm                  Tool = "helm"
	KubeAPIServer         Tool = "kube-apiserver"
	KubeControllerManager Tool = "kube-controller-manager"
	KubeScheduler         Tool = "kube-scheduler"
	Kubectl               Tool = "kubectl"
	Kwok                  Tool = "kwok"
	ProtocGenGo           Tool = "protoc-gen-go"
	ProtocGenGoGRPC       Tool = "protoc-gen-go-grpc"
	ProtocGenGateway      Tool = "protoc-gen-grpc-gateway"
	ProtocGenOpenAPI      Tool = "protoc-gen-openapiv2"
)

// The programs of a real node, for Linux only. Containerd's folder also holds
// its shim, runc, nft and the CNI plugins.
const (
	Containerd Tool = "containerd"
	Ctr        Tool = "ctr"
	IP         Tool = "ip"
	Kubelet    Tool = "kubelet"
	KubeProxy  Tool = "kube-proxy"
)

// gatewayVersion is also that of the gateway's runtime, in go.mod.
const gatewayVersion = "v2.34.0"

// CacheVariable names the environment variable that moves the cache.
const CacheVariable = "SLUICE_TOOLS_DIR"

// A source fills one directory of the cache.
type source struct {
	dir     string
	install func(ctx context.Context, dir string) error
}

var sources = map[Tool]source{
	Buf:             goTool(Buf, "github.com/bufbuild/buf/cmd/buf", "v1.75.0"),
	GolangciLint:    goTool(GolangciLint, "github.com/golangci/golangci-lint/v2/cmd/golangci-lint", "v2.15.0"),
	Grpcurl:         goTool(Grpcurl, "github.com/fullstorydev/grpcurl/cmd/grpcurl", "v1.9.4"),
	Kwok:            goTool(Kwok, "sigs.k8s.io/kwok/cmd/kwok", "v0.8.0"),
	ProtocGenGo:     goTool(ProtocGenGo, "google.golang.org/protobuf/cmd/protoc-gen-go", "v1.36.12"),
	ProtocGenGoGRPC: goTool(ProtocGenGoGRPC, "google.golang.org/grpc/cmd/protoc-gen-go-grpc", "v1.6.2"),

	ProtocGenGateway: goTool(ProtocGenGateway, "github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway", gatewayVersion),
	ProtocGenOpenAPI: goTool(ProtocGenOpenAPI, "github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-openapiv2", gatewayVersion),

	Etcd: {"etcd-" + etcdVersion, installEtcd},
	Helm: {"helm-v" + helmVersion, installHelm},

	KubeAPIServer:         kubernetes,
	KubeControllerManager: kubernetes,
	KubeScheduler:         kubernetes,
	Kubectl:               kubernetes,

	Kubelet:   kubernetesNode,
	KubeProxy: kubernetesNode,

	Containerd: debian,
	Ctr:        debian,
	IP:         debian,
}

// Path returns the tool's executable, installing it first if it has to. It says
// on standard error what it installs, because a cold build takes minutes.
func Path(ctx context.Context, tool Tool) (string, error) {
	src, ok := sources[tool]
	if !ok {
		return "", fmt.Errorf("unknown tool %q: choose from %v", tool, slices.Sorted(maps.Keys(sources)))
	}
	if slices.Contains(controlPlaneTools, tool) || slices.Contains(nodeTools, tool) {
		if path, err := usersKubernetes(ctx, tool); path != "" || err != nil {
			return path, err
		}
	}
	dir, err := src.ensure(ctx)
	if err != nil {
		return "", fmt.Errorf("install %s: %w", tool, err)
	}
	return filepath.Join(dir, "bin", string(tool)), nil
}

// ensure installs the source unless a marker says that this has been done. The
// marker is written last, so an interrupted installation is started afresh.
func (s source) ensure(ctx context.Context) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, s.dir)
	unlock, err := Lock(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	marker := filepath.Join(dir, "installed")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "Installing %s into %s (once; this can take a few minutes)\n", s.dir, cache)
	if err := s.install(ctx, dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(marker, nil, 0o600)
}

func cacheDir() (string, error) {
	if dir := os.Getenv(CacheVariable); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w: set %s", err, CacheVariable)
	}
	return filepath.Join(dir, "sluice", "tools"), nil
}

// Lock waits for an exclusive lock on the file, which it creates. The kernel
// releases the lock if the process dies.
func Lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return unlock, nil
}
