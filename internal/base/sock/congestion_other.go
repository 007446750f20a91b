//go:build !linux

package sock

import "net"

// PreferBBR does nothing here: a socket cannot choose it.
func PreferBBR(net.Conn) {}
