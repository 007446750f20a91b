package agent

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/records"
)

func TestTheRecordsOfASavedSnapshotAreRead(t *testing.T) {
	records.Check[savedLink](t, linkKind)
}
