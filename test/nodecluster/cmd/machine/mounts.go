//go:build linux

package main

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/test/nodecluster/internal/boot"
)

// mountAll leaves the machine nothing to write to but its disk, the shared
// directory, /run, its cgroups and the settings of its own network.
func mountAll(spec boot.Spec) error {
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") // First, so that no mount reaches the host.
	m.setAttributes("/", unix.AT_RECURSIVE, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})

	m.bindWritable(spec.Disk, boot.DiskPath)
	m.bindWritable(spec.Shared, boot.SharedPath)
	m.bindWritable(boot.DiskPath+"/log", "/var/log")
	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	m.mountProc(spec.BootID)
	m.mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, "")
	m.mountCgroups(spec.Cgroup)

	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") // The kubelet expects its mounts to propagate.
	m.do(func() error { return os.Chdir(boot.DiskPath) })
	return m.err
}

// mounter does nothing more after its first error.
type mounter struct{ err error }

func (m *mounter) mountProc(bootID string) {
	m.mount("proc", "/proc", "proc", 0, "")
	m.mount("/proc/sys", "/proc/sys", "", unix.MS_BIND, "")
	m.setAttributes("/proc/sys", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	m.bindWritable("/proc/sys/net", "/proc/sys/net")

	m.showSetting("kernel/random/boot_id", bootID)
	// The kubelet exits unless it finds these values or can set them.
	m.showSetting("kernel/panic", "10")
	m.showSetting("kernel/panic_on_oops", "1")
	m.showSetting("vm/overcommit_memory", "1")
}

// showSetting covers a kernel setting with a file. The kernel keeps its own value.
func (m *mounter) showSetting(name, value string) {
	file := filepath.Join("/run", filepath.Base(name))
	m.do(func() error { return os.WriteFile(file, []byte(value+"\n"), 0o444) })
	m.mount(file, filepath.Join("/proc/sys", name), "", unix.MS_BIND, "")
}

// mountCgroups shows the machine's own cgroup as the root of each hierarchy.
func (m *mounter) mountCgroups(hierarchies map[string]string) {
	m.mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, "mode=755")
	for controllers := range hierarchies {
		dir := boot.CgroupMount(controllers)
		m.do(func() error { return os.Mkdir(dir, 0o755) })
		if controllers == "" {
			m.mount("cgroup2", dir, "cgroup2", 0, "")
		} else {
			m.mount("cgroup", dir, "cgroup", 0, controllers)
		}
	}
}

func (m *mounter) bindWritable(source, target string) {
	m.mount(source, target, "", unix.MS_BIND, "")
	m.setAttributes(target, 0, unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
}

func (m *mounter) mount(source, target, kind string, flags uintptr, options string) {
	m.do(func() error {
		return os.NewSyscallError("mount "+target, unix.Mount(source, target, kind, flags, options))
	})
}

func (m *mounter) setAttributes(target string, flags uint, attributes unix.MountAttr) {
	m.do(func() error {
		return os.NewSyscallError("mount_setattr "+target, unix.MountSetattr(unix.AT_FDCWD, target, flags, &attributes))
	})
}

func (m *mounter) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}
