package program

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/records"
)

func TestTheRecordsOfASavedSnapshotAreRead(t *testing.T) {
	records.Check[savedRun](t, runKind)
}
