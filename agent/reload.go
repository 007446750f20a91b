package agent

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/base/option"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/selection/netwatch"
)

// A Platform is the process in which an agent runs. The zero value is any program's.
// Holdfast's own daemon makes another, which can be reloaded.
type Platform option.Of[*handover.Process]

// OpenOn is like [Open], on a given platform.
func OpenOn(on Platform, cfg Config) (*Agent, error) {
	return open(cfg, surroundings{watch: netwatch.Watch, control: true, process: option.Sum([]Platform{on})})
}

// linkKind names the agent's link in a snapshot.
const linkKind = "agent"

// A savedLink is what the keeper knows of its link. With the same Run, the gateway takes
// the successor for the same process. Later releases read it by the names of its fields.
type savedLink struct {
	ID, Owner []byte
	Run       uint64
	Accepted  int
}

// prepareReloads comes before the control socket opens, whose calls must be frozen first.
func (a *Agent) prepareReloads(keeperDone <-chan struct{}) {
	a.process.BeforeReload(func(ctx context.Context) error {
		if stored, _ := readPause(a.pauses.dir); stored.String() != a.pauses.inForce().String() {
			return errors.New("what is paused has not been stored, and a reload would lift it; pause it again")
		}
		a.giveNotice(ctx)
		return nil
	})
	a.process.OnFreeze(func() {
		a.cancel(link.ErrHandedOver)
		<-keeperDone
	})
}

// noticeTimeout is a round trip on a poor path. The agent serves meanwhile.
const noticeTimeout = 2 * time.Second

// giveNotice has the gateway's new streams wait for the successor, even for a slow one.
func (a *Agent) giveNotice(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	if v, _ := a.look(); v.carried {
		if s, err := v.link.Open(ctx, handover.NoticeService); err == nil {
			s.Close()
		}
	}
}

func (k *keeper) saveLink() {
	handover.SaveLink(k.process, linkKind, savedLink{ID: k.linkID, Owner: k.owner, Run: k.self.id, Accepted: k.accepted}, k.shown.link, nil)
}

// restoreLink leaves the link behind if a new token may make this another agent.
func (k *keeper) restoreLink() {
	if k.identity.token != nil {
		return
	}
	for _, saved := range handover.Links[savedLink](k.process, linkKind) {
		about := saved.About
		k.linkID, k.owner, k.self = about.ID, about.Owner, run{id: about.Run, returning: about.Accepted > 0}
		k.accepted, k.shown.former = about.Accepted, about.Accepted
		k.useLink(saved.Restore(k.linkConfig(0)))
	}
}
