//go:build !linux

package hook

import "syscall"

// dieWithParent has no counterpart here, which leaves the job to guard.
func dieWithParent(*syscall.SysProcAttr) {}
