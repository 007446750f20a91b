package agentcmd

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/rig/listing"
)

func TestTheJSONKeepsToItsListing(t *testing.T) {
	// The keys of agent.Status are in the listing of the API.
	doctor := slices.DeleteFunc(listing.JSON[checkup]("doctor"), func(line string) bool { return strings.Contains(line, " .status.") })
	listing.Check(t, "testdata/json.txt", slices.Concat(
		listing.JSON[[]mailbox.DeadLetter]("dead list"),
		doctor,
		listing.JSON[shownFate]("fate"),
		listing.JSON[mailbox.Record]("recv"),
		listing.JSON[shownVersion]("version"),
	))
}
