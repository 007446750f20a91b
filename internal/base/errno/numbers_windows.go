package errno

import (
	"syscall"

	"golang.org/x/sys/windows"
)

var numbers = [conditions][]syscall.Errno{
	Refused: {windows.WSAECONNREFUSED},
	Reset:   {windows.WSAECONNRESET, windows.ERROR_NETNAME_DELETED},
	// Winsock says "aborted" where a peer that had closed refuses further data. It
	// also does when it gives up resending, but then reads fail too.
	BrokenPipe: {windows.WSAECONNABORTED, windows.WSAESHUTDOWN, windows.ERROR_BROKEN_PIPE, windows.ERROR_NO_DATA},
	// The second is for keep-alives.
	TimedOut:    {windows.WSAETIMEDOUT, windows.WSAENETRESET},
	NoRoute:     {windows.WSAENETUNREACH, windows.WSAEADDRNOTAVAIL, windows.WSAEAFNOSUPPORT},
	NoPort:      {windows.WSAEADDRNOTAVAIL, windows.WSAEADDRINUSE, windows.WSAENOBUFS},
	Exhausted:   {windows.WSAEMFILE, windows.WSAENOBUFS, windows.ERROR_TOO_MANY_OPEN_FILES, windows.ERROR_NOT_ENOUGH_MEMORY},
	AcceptLost:  {windows.WSAECONNABORTED, windows.WSAENETDOWN, windows.WSAENETUNREACH, windows.WSAEHOSTDOWN, windows.WSAEHOSTUNREACH},
	BacklogFull: nil, // Winsock refuses the connection
	// The last is from a system that has no Unix sockets.
	NoServer: {
		windows.ERROR_FILE_NOT_FOUND, windows.ERROR_PATH_NOT_FOUND,
		windows.WSAEINVAL, windows.WSAENETDOWN, windows.WSAECONNREFUSED, windows.WSAEAFNOSUPPORT,
	},
	Denied:   {windows.WSAEACCES, windows.ERROR_ACCESS_DENIED},
	DiskFull: {windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED},
}
