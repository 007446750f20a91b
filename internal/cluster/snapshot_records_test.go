package cluster

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/records"
)

func TestTheRecordsOfASavedSnapshotAreRead(t *testing.T) {
	records.Check[savedPeer](t, outgoingKind)
}
