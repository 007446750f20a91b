//go:build !windows

package errno

import "syscall"

var numbers = [conditions][]syscall.Errno{
	Refused:     {syscall.ECONNREFUSED},
	Reset:       {syscall.ECONNRESET},
	BrokenPipe:  {syscall.EPIPE},
	TimedOut:    {syscall.ETIMEDOUT},
	NoRoute:     {syscall.ENETUNREACH, syscall.EADDRNOTAVAIL, syscall.EAFNOSUPPORT},
	NoPort:      {syscall.EADDRNOTAVAIL, syscall.EADDRINUSE},
	Exhausted:   {syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM},
	AcceptLost:  {syscall.EPROTO, syscall.ENETDOWN, syscall.ENETUNREACH, syscall.EHOSTDOWN, syscall.EHOSTUNREACH},
	BacklogFull: {syscall.EAGAIN},
	NoServer:    {syscall.ENOENT, syscall.ENOTDIR, syscall.ENOTSOCK, syscall.ECONNREFUSED},
	Denied:      {syscall.EACCES, syscall.EPERM},
	DiskFull:    {syscall.ENOSPC, syscall.EDQUOT},
}
