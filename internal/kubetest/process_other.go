//go:build !linux

package kubetest

import "syscall"

// dieWithParent asks for nothing: only Linux can tie a process to its parent.
func dieWithParent() *syscall.SysProcAttr { return nil }
