package kubeclient

import (
	"net"
	"syscall"
)

// setLowWater has the kernel tell of incoming data only once there are so many bytes. It can fail
// only on a closed connection, which the next read reports.
func setLowWater(conn net.Conn, bytes int) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
	}
}
