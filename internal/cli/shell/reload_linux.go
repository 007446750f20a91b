package shell

import "runtime"

// Only here can main be kept on the main thread, which a [Reloadable] needs.
func init() { runtime.LockOSThread() }
