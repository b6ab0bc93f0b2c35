// Package boot holds what package nodecluster tells cmd/machine.
package boot

import (
	"cmp"
	"strings"
)

// Where a machine sees the two host directories that it may write to.
const (
	DiskPath   = "/var/lib"
	SharedPath = DiskPath + "/shared"
)

// CgroupMount returns where a cgroup v1 host mounts a hierarchy, such as "memory"
// or "name=systemd". The one with no controllers is the v2 hierarchy beside them.
func CgroupMount(controllers string) string {
	return "/sys/fs/cgroup/" + cmp.Or(strings.TrimPrefix(controllers, "name="), "unified")
}

// Spec describes one boot of a machine. It is passed as JSON.
type Spec struct {
	Hostname, BootID string
	// Disk and Shared are the host's directories for DiskPath and SharedPath.
	Disk, Shared string
	// Cgroup has a directory of the host for each hierarchy, by its controllers.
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
