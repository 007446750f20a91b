//go:build unix

package store

import "golang.org/x/sys/unix"

func diskSpace(dir string) (free, total int64, err error) {
	var fs unix.Statfs_t
	err = unix.Statfs(dir, &fs)
	block := uint64(fs.Bsize)
	return int64(fs.Bavail * block), int64(fs.Blocks * block), err
}
