package control

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/records"
)

func TestTheRecordsOfASavedSnapshotAreRead(t *testing.T) {
	records.Check[savedClient[string]](t, "client of a channel")
	records.Check[channelKey](t, "server of a channel")
}
