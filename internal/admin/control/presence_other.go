//go:build !linux && !windows

package control

func announce(string) (withdraw func()) { return func() {} }

// announced cannot tell here, and reports false.
func announced(string) bool { return false }
