//go:build !linux

package kubeclient

import "net"

func setLowWater(net.Conn, int) {}
