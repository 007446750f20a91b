package systems

// witnessed runs all five units: a second edge is HAProxy with a witness beside it.
var witnessed = &state{"witnessed", installed, func(g *guest) {
	g.put("/root", checkout+"/deploy/haproxy.cfg")
	g.run(`
		sed -i 's/10.0.0.5/198.51.100.2/; /10.0.0.6/d' haproxy.cfg
		daemon proxy proxy /usr/sbin/haproxy -db -f /root/haproxy.cfg
		hf edges add ams1 198.51.100.5:443
		grep -E '^(origin|pin)' /etc/holdfast/edge.toml >>/etc/holdfast/witness.toml
		systemctl enable --now holdfast-witness
		both_report() { same "$(hf edges list --json | grep -c '"memory_total": *[1-9]')" 2; }
		await both_report`)
}}

func unitsAllowEveryFeature(g *guest) {
	g.t.Log("a low port, the access log, Unix sockets, forwarding and a program")
	g.run(`
		daemon socket agent socat UNIX-LISTEN:/run/echo.sock,fork,mode=666 PIPE
		sed -i 's/^admin = .*/admin = "127.0.0.1:80"/; s/^# access-log/access-log/' /etc/holdfast/gateway.toml
		echo 'expose = ["api=unix:/run/echo.sock"]' >>/etc/holdfast/gateway.toml
		sed -i 's|^expose = \[|&"socket=unix:/run/echo.sock", |' /etc/holdfast/agent.toml
		cat >>/etc/holdfast/agent.toml <<-END
			forward = ["127.0.0.1:8080=api", "unix:/run/holdfast-agent/api.sock=api"]
			handle = ["job=/bin/sh"]
			admin = "127.0.0.1:9090"
		END
		systemctl reload holdfast-gateway holdfast-agent
		same "$(echo one | hf connect acme-01 socket)" one
		same "$(echo two | on agent socat -t 60 - TCP:127.0.0.1:8080)" two
		same "$(echo three | socat -t 60 - UNIX:/run/holdfast-agent/api.sock)" three
		same "$(echo 'id -un >/tmp/user && cat /tmp/user' | hf send --to acme-01 --wait job)" holdfast-agent
		await prints acme-01 cat /var/log/holdfast/access.log
		prints ok busybox wget -qO- http://127.0.0.1/healthz
		prints '^holdfast_' on agent busybox wget -qO- http://127.0.0.1:9090/metrics`)

	g.t.Log("a backup of the running gateway")
	g.run(`
		hf backup /var/lib/holdfast/second.backup
		holdfast restore --dir /root/restored /var/lib/holdfast/second.backup
		prints acme-01 holdfast agents list --dir /root/restored`)

	g.t.Log("the firewall follows the edges")
	g.run(`
		guarded
		hf edges add new1 198.51.100.6:443
		await knock stranger 198.51.100.2
		hf edges remove new1
		await guarded
		not prints 'not permitted|ermission denied|ead-only file|not supported' journalctl --unit 'holdfast-*' >/dev/null`)
}

func unitsConfinePrograms(g *guest) {
	g.run(`
		job() { echo "$1" | hf send --to acme-01 --wait job; }
		install -d -m 2770 -o holdfast-agent -g users /srv/acme
		echo 'handle = ["job=/bin/sh"]' >>/etc/holdfast/agent.toml
		systemctl reload holdfast-agent
		prints 'Read-only file system' job 'touch /srv/acme/file 2>&1; true'
		prints 'Permission denied' job 'ls /home /var/lib/holdfast 2>&1; true'

		add_to holdfast-agent ReadWritePaths=/srv/acme MemoryMax=200M \
			CapabilityBoundingSet=CAP_NET_BIND_SERVICE AmbientCapabilities=CAP_NET_BIND_SERVICE
		echo 'forward = ["127.0.0.1:80=api", "unix:/srv/acme/api.sock=api"]' >>/etc/holdfast/agent.toml
		systemctl daemon-reload
		systemctl restart holdfast-agent
		job 'touch /srv/acme/file'
		same "$(stat -c '%a %G' /srv/acme/api.sock)" '660 users'
		prints 127.0.0.1:80 on agent ss -ltn

		# The kernel kills a program that runs out of memory, and the agent goes on.
		hold hf connect acme-01 echo
		same "$(job 'tail /dev/zero; echo $?')" 137
		echoes after
		same "$(property holdfast-agent NRestarts) $(property holdfast-agent SubState)" '0 running'`)
}

func daemonsAreRestarted(g *guest) {
	const functions = `
		units=$(echo holdfast-{firewall,gateway,edge,witness,agent})
		restarted() { same "$(property $1 NRestarts) $(property $1 SubState)" "$2 running"; }
	`
	g.t.Log("Go takes this signal for a crash, and exits as after a panic")
	g.run(functions + `
		systemctl kill --kill-whom main --signal SEGV $units
		for unit in $units; do
			await restarted $unit 1
			prints status=2 journalctl --unit $unit
		done
		await serving`)

	g.t.Log("frozen daemons send no sign of life")
	g.run(functions + `
		systemctl kill --kill-whom main --signal STOP $units
		for unit in $units; do
			await restarted $unit 2
			prints "result 'watchdog'" journalctl --unit $unit
		done
		await serving`)
}

func upgradesKeepAStream(g *guest) {
	g.run(`
		pids() { property holdfast-gateway MainPID; property holdfast-agent MainPID; }
		before=$(pids)
		hold hf connect acme-01 echo
		for unit in holdfast-{gateway,agent,edge}; do
			systemctl reload $unit
			echoes $unit
		done

		echo 'no-such-key = 1' >>/etc/holdfast/agent.toml
		not systemctl reload holdfast-agent
		echoes refused
		sed -i '$d' /etc/holdfast/agent.toml

		dpkg --install holdfast_*.deb holdfast-agent_*.deb
		echoes upgraded
		same "$(pids)" "$before"
		for unit in holdfast-{gateway,agent,edge,firewall}; do
			prints '^/usr/bin/holdfast(-agent)?$' readlink /proc/$(property $unit MainPID)/exe # not "(deleted)"
		done

		# The new processes feed the watchdog.
		for unit in holdfast-{gateway,agent}; do
			fed=$(property $unit WatchdogTimestampMonotonic)
			is_fed() { [ "$(property $unit WatchdogTimestampMonotonic)" -gt $fed ]; }
			await is_fed
		done
		echoes later

		dpkg --purge holdfast holdfast-agent
		same "$(systemctl list-units --all --no-legend 'holdfast-*')" ''
		test -s /var/lib/holdfast/ca.key -a -s /var/lib/holdfast-agent/agent.key`)
}

func portStaysClosed(g *guest) {
	g.run(`
		for verb in reload restart; do
			systemctl $verb nftables
			await guarded
		done
		besiege`)
	g.reboot()
	g.run(`
		await serving
		guarded
		unbreached`)
}

func rpmsInstallUpgradeAndGo(g *guest) {
	g.put("/root", released(g.t, amd64, "holdfast-[0-9]*.rpm"), released(g.t, amd64, "holdfast-agent-*.rpm"))
	g.run(`
		hf() { runuser -u holdfast -- holdfast "$@" --dir /var/lib/holdfast; }
		rpm --install --nodeps holdfast-*.rpm # rpm does not know what dpkg has installed
		rpm --verify --nodeps holdfast holdfast-agent
		same "$(stat -c '%a %G' /etc/holdfast/{gateway,agent}.toml | xargs)" '640 holdfast 640 holdfast-agent'

		hf init --name 198.51.100.2:7443
		hf token acme-01 | install -m 600 -o holdfast-agent /dev/stdin /var/lib/holdfast-agent/token
		echo 'expose = ["echo=127.0.0.1:7"]' >>/etc/holdfast/agent.toml
		systemctl enable --now holdfast-gateway holdfast-agent
		await prints online hf agents list
		hold hf connect acme-01 echo

		rpm --upgrade --nodeps --replacepkgs holdfast-*.rpm
		echoes upgraded
		same "$(readlink /proc/$(property holdfast-agent MainPID)/exe)" /usr/bin/holdfast-agent
		systemctl is-enabled holdfast-gateway holdfast-agent

		rpm --erase holdfast holdfast-agent
		same "$(systemctl list-units --all --no-legend 'holdfast-*')" ''
		same "$(find /usr/bin /usr/lib/systemd /usr/share/doc -name 'holdfast*')" ''
		test -s /var/lib/holdfast/ca.key -a -s /etc/holdfast/agent.toml.rpmsave`)
}
