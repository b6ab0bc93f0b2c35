// Package boot holds what package nodecluster tells cmd/machine.
package boot

// Where a machine sees the two host directories that it may write to.
const (
	DiskPath   = "/var/lib"
	SharedPath = DiskPath + "/shared"
)

// Spec describes one boot of a machine. It is passed as JSON.
type Spec struct {
	Hostname, BootID string
	// Disk and Shared are the host's directories for DiskPath and SharedPath.
	Disk, Shared string
	// Cgroup has a directory of the host for each cgroup v1 hierarchy, by its controllers.
	Cgroup   map[string]string
	Services []Service
}

// Service is a program that the machine keeps running. It logs to /var/log/NAME.log.
type Service struct {
	Path string
	Args []string
	// After is a Unix socket that has to accept connections before the first start.
	After string
}
