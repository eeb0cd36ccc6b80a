package kubetest

import "syscall"

// dieWithParent leaves no server behind when a test binary panics or times out.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
