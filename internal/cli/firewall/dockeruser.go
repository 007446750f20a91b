package firewall

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// ErrNoDockerUser is why DockerUser's rules are not usable on a host where
// Docker is not running, or does not use these iptables.
var ErrNoDockerUser = errors.New("iptables has no DOCKER-USER chain")

const (
	dockerUserChain = "DOCKER-USER"
	// dockerChain is Docker's own. Where ip6tables lacks it, Docker forwards no IPv6.
	dockerChain = "DOCKER"
	// waitForLock outlasts Docker's own changes under legacy iptables.
	waitForLock = "--wait=10"
)

// family is the iptables program of one IP version.
type family string

const (
	ipv4 family = "iptables"
	ipv6 family = "ip6tables"
)

func (f family) list(ctx context.Context) (filterTable, error) {
	listing, err := run(ctx, "", string(f), waitForLock, "-S")
	return parseFilterTable(listing), err
}

func (f family) restore(ctx context.Context, input string, flags ...string) error {
	_, err := run(ctx, input, string(f)+"-restore", append(flags, waitForLock, "--noflush")...)
	return err
}

// DockerUser returns p as an iptables chain for each IP version, reached from
// DOCKER-USER and from INPUT. It takes both: Docker forwards a published port
// past INPUT, but its userland proxy takes connections on the host itself.
func DockerUser(p Policy) Rules { return dockerUser{p} }

type dockerUser struct{ Policy }

func (d dockerUser) chain() string { return fmt.Sprintf("HOLDFAST-%d", d.Port) }

// rules return rather than accept, so that the host's other rules still apply.
func (d dockerUser) rules(f family) []string {
	// The replies are the container's. Without DNAT, a stranger's connection that
	// is older than the tracking could pass for one.
	rules := []string{"-i lo -j RETURN", "-m conntrack --ctstate DNAT --ctdir REPLY -j RETURN"}
	for _, source := range d.sources(f == ipv6) {
		if source.Bits() == 0 {
			rules = append(rules, "-j RETURN")
		} else {
			rules = append(rules, fmt.Sprintf("-s %v -j RETURN", source))
		}
	}
	return append(rules, "-j DROP")
}

// jump is a rule in somebody else's chain that leads to ours.
type jump struct{ from, rule string }

func (d dockerUser) jumps() []jump {
	return []jump{
		{"INPUT", fmt.Sprintf("-p tcp -m tcp --dport %d -j %s", d.Port, d.chain())},
		// DOCKER-USER comes after DNAT and sees both directions. A container's
		// probe of an edge has the same original port, but no DNAT.
		{dockerUserChain, fmt.Sprintf("-p tcp -m conntrack --ctstate DNAT --ctorigdstport %d -j %s", d.Port, d.chain())},
	}
}

// transaction returns input for iptables-restore that refills our chain and
// then makes the given changes.
func (d dockerUser) transaction(f family, changes ...string) string {
	lines := []string{"*filter", ":" + d.chain() + " - [0:0]"}
	for _, rule := range d.rules(f) {
		lines = append(lines, "-A "+d.chain()+" "+rule)
	}
	return strings.Join(append(lines, changes...), "\n") + "\nCOMMIT\n"
}

func (d dockerUser) Script() string {
	var b strings.Builder
	b.WriteString("#!/bin/sh\nset -e\n")
	for _, f := range []family{ipv4, ipv6} {
		fmt.Fprintf(&b, "\n%s-restore --noflush <<END\n%sEND\n", f, d.transaction(f))
		for _, j := range d.jumps() {
			if f == ipv6 && j.from == dockerUserChain {
				fmt.Fprintf(&b, "! %s -S %s >/dev/null 2>&1 ||\n\t", f, j.from)
			}
			fmt.Fprintf(&b, "%[1]s -C %[2]s %[3]s 2>/dev/null ||\n\t%[1]s -I %[2]s %[3]s\n", f, j.from, j.rule)
		}
	}
	return b.String()
}

func (dockerUser) Usable(ctx context.Context) error {
	table, err := ipv4.list(ctx)
	if err == nil && !table.has(dockerUserChain) {
		return ErrNoDockerUser
	}
	return err
}

// Apply takes one transaction for each IP version, and tries out both before it
// commits either. It makes DOCKER-USER if Docker has yet to. Docker keeps what it
// finds there, so a port is guarded from the moment that it is published.
func (d dockerUser) Apply(ctx context.Context) error {
	inputs := make(map[family]string)
	for _, f := range []family{ipv4, ipv6} {
		table, err := f.list(ctx)
		if err != nil {
			return err
		}
		inputs[f] = d.transaction(f, d.moveJumpsFirst(table)...)
		if err := f.restore(ctx, inputs[f], "--test"); err != nil {
			return err
		}
	}
	return errors.Join(ipv4.restore(ctx, inputs[ipv4]), ipv6.restore(ctx, inputs[ipv6]))
}

func (d dockerUser) moveJumpsFirst(table filterTable) (changes []string) {
	for _, j := range d.jumps() {
		if !table.has(j.from) {
			changes = append(changes, "-N "+j.from)
		}
		for _, rule := range table.leadingTo(j.from, d.chain()) {
			changes = append(changes, "-D "+j.from+" "+rule)
		}
		changes = append(changes, "-I "+j.from+" "+j.rule)
	}
	return changes
}

func (d dockerUser) Check(ctx context.Context) ([]Finding, error) {
	var findings []Finding
	for _, f := range []family{ipv4, ipv6} {
		table, err := f.list(ctx)
		if err != nil {
			return nil, err
		}
		findings = append(findings, d.audit(f, table)...)
	}
	switched, err := hasTable(ctx, "table ip docker-bridges")
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		return nil, err
	}
	if switched {
		findings = append(findings, finding(Bypassed, "Docker uses its nftables back end, so DOCKER-USER is gone after the next boot"))
	}
	return findings, nil
}

func (d dockerUser) audit(f family, table filterTable) []Finding {
	where := func(chain string) string { return string(f) + " " + chain }
	findings := []Finding{finding(Missing, "%s", where(d.chain()))}
	if table.has(d.chain()) {
		findings = compare(where(d.chain()), table[d.chain()], d.rules(f))
	}
	mustCross := func(chain, rule string) {
		if early, ok := table.passesBefore(chain, rule); ok {
			findings = append(findings, finding(Bypassed, "%s: %q comes before %q", where(chain), early, rule))
		}
	}
	for _, j := range d.jumps() {
		if table.has(j.from) {
			findings = append(findings, compare(where(j.from), table.leadingTo(j.from, d.chain()), []string{j.rule})...)
			mustCross(j.from, j.rule)
		}
	}
	const toDockerUser = "-j " + dockerUserChain
	switch {
	case slices.Contains(table["FORWARD"], toDockerUser):
		mustCross("FORWARD", toDockerUser)
	case f == ipv4 || table.has(dockerChain):
		findings = append(findings, finding(Bypassed, "%s does not jump to DOCKER-USER", where("FORWARD")))
	}
	return findings
}
