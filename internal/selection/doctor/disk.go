package doctor

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/internal/base/errno"
)

// About what the agent's database needs to start and to take a few messages.
const diskSample = 256 << 10

// checkDisk writes a file and removes it. Counts of free blocks know nothing
// of quotas, inodes or a file system that has turned read-only.
func checkDisk(dir string) Step {
	// The agent would create what is missing.
	for _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	start := time.Now()
	err := writeSample(dir)
	step := Step{Hop: Disk, Took: time.Since(start)}
	switch {
	case errno.Is(err, errno.DiskFull):
		return step.fail(DiskFull, err)
	case err != nil:
		return step.fail(Unwritable, err)
	}
	return step
}

func writeSample(dir string) error {
	f, err := os.CreateTemp(dir, ".doctor.*")
	if err != nil {
		return err
	}
	sample := make([]byte, diskSample)
	rand.Read(sample) // zeros could be compressed away
	if _, err = f.Write(sample); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close(), os.Remove(f.Name()))
}
