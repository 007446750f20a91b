package gateway

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/store"
)

// The fleet describes the enrolled agents, at whichever gateway their links are.
type fleet struct {
	directory *directory
	links     *linkTable
	observer  *observer
	cluster   cluster.Member

	listings singleflight.Group // of services, by agent
}

func (f *fleet) Agents(ctx context.Context) ([]AgentStatus, error) {
	enrolled, err := f.directory.inst.Agents(ctx)
	if err != nil {
		return nil, err
	}
	// What is stored is read first, so that what the gateways say is newer.
	stored, err := f.directory.inst.Store().Presences(ctx)
	if err != nil {
		return nil, err
	}
	return f.describe(enrolled, stored, askOthers[[]AgentStatus](ctx, f.cluster, opAgents, "")), nil
}

func (f *fleet) AgentsNamed(ctx context.Context, names []string) ([]AgentStatus, error) {
	enrolled, stored, err := f.directory.inst.Store().AgentsNamed(ctx, names)
	if err != nil {
		return nil, err
	}
	return f.describe(enrolled, stored, askOthers[[]AgentStatus](ctx, f.cluster, opAgentsNamed, names)), nil
}

func (f *fleet) Agent(ctx context.Context, name string) (AgentStatus, error) {
	agent, err := f.directory.lookUp(ctx, name)
	if err != nil {
		return AgentStatus{}, err
	}
	stored, err := f.directory.inst.Store().Presence(ctx, agent.Name)
	if err != nil {
		return AgentStatus{}, f.directory.refusalOf(err)
	}
	others := askOthers[[]AgentStatus](ctx, f.cluster, opAgents, agent.Name)
	return f.describe([]store.Agent{agent}, map[string]store.Presence{agent.Name: stored}, others)[0], nil
}

// status is what this gateway has in memory.
func (f *fleet) status(agent store.Agent) AgentStatus {
	s := f.links.status(agent)
	f.observer.describe(&s, agent.Identity)
	return s
}

// serveAgents describes one agent, or with no name all, if they have been here.
func (f *fleet) serveAgents(ctx context.Context, name string) ([]AgentStatus, error) {
	if name != "" {
		return f.serveAgentsNamed(ctx, []string{name})
	}
	enrolled, err := f.directory.inst.Agents(ctx)
	return f.seenHere(enrolled), err
}

func (f *fleet) serveAgentsNamed(ctx context.Context, names []string) ([]AgentStatus, error) {
	enrolled, _, err := f.directory.inst.Store().AgentsNamed(ctx, names)
	return f.seenHere(enrolled), err
}

func (f *fleet) seenHere(agents []store.Agent) (list []AgentStatus) {
	for _, agent := range agents {
		if s := f.status(agent); !s.Since.IsZero() {
			list = append(list, s)
		}
	}
	return f.sign(list)
}

func (f *fleet) Carriers(ctx context.Context) []admin.Carrier {
	return slices.Concat(append(askOthers[[]admin.Carrier](ctx, f.cluster, opCarriers, control.None{}), f.links.carriers())...)
}

func (f *fleet) serveCarriers(context.Context, control.None) ([]admin.Carrier, error) {
	return f.links.carriers(), nil
}

// carriers describes those that are attached here.
func (lt *linkTable) carriers() []admin.Carrier {
	carriers := make([]admin.Carrier, 0, lt.size())
	for name, p := range locked.All(&lt.mu, lt.agents) {
		if p.held == nil {
			continue
		}
		if state := p.held.link.State(); state.Attached {
			carriers = append(carriers, admin.Carrier{Agent: name, Since: p.latest.Time, Streams: state.UserStreams})
		}
	}
	return carriers
}

// sign names this gateway in the statuses of agents that have been here.
func (f *fleet) sign(list []AgentStatus) []AgentStatus {
	for i := range list {
		if !list[i].Since.IsZero() {
			list[i].Gateway = f.cluster.Address()
		}
	}
	return list
}

// describe puts together what this gateway, the others and the database say of some
// agents. Those of a gateway that has not answered look offline.
func (f *fleet) describe(agents []store.Agent, stored map[string]store.Presence, others [][]AgentStatus) []AgentStatus {
	list, index := make([]AgentStatus, len(agents)), make(map[string]int, len(agents))
	for i, agent := range agents {
		list[i], index[agent.Name] = f.status(agent), i
	}
	f.sign(list)
	for _, s := range slices.Concat(others...) {
		if i, listed := index[s.Name]; listed && supersedes(s, list[i]) {
			list[i] = s
		}
	}
	for i := range list {
		stored[list[i].Name].Describe(&list[i])
	}
	return list
}

// askOthers asks all other gateways at once, and returns the answers of those that give one.
func askOthers[Reply, Req any](ctx context.Context, self cluster.Member, op control.Op, req Req) (answers []Reply) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	for _, id := range self.Others() {
		asking.Go(func() {
			if reply, call, err := cluster.Start[Reply](ctx, self, id, op, req); err == nil {
				call.Close()
				mu.Lock()
				defer mu.Unlock()
				answers = append(answers, reply)
			}
		})
	}
	asking.Wait()
	return answers
}

func supersedes(s, other AgentStatus) bool {
	if s.Online != other.Online {
		return s.Online
	}
	if !s.Online && !s.LastSeen.Equal(other.LastSeen) {
		return s.LastSeen.After(other.LastSeen)
	}
	return s.Since.After(other.Since)
}
