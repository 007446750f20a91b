package cluster

import "golang.org/x/sys/windows"

// errRefused shows that nothing listens at an address.
const errRefused = windows.WSAECONNREFUSED
