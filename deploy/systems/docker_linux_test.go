package systems

import (
	"os"

	"github.com/holdfast/holdfast/internal/test/manual"
)

const composeVersion = "5.5.1"

// withImages has Docker and the two images, and no gateway.
var withImages = &state{"images", installed, func(g *guest) {
	g.put("/root/dist", released(g.t, amd64, "holdfast_*.tar.gz"), released(g.t, amd64, "holdfast-agent_*.tar.gz"))
	g.put("/root/deploy", checkout+"/deploy/Dockerfile", checkout+"/deploy/Dockerfile.dockerignore", checkout+"/deploy/images")
	g.run(`
		systemctl disable --now holdfast-gateway
		systemctl stop holdfast-{agent,edge,firewall}
		systemctl enable --now docker
		deploy/images dist`)
}}

// published has the guide's gateway in a container, whose port Docker publishes.
var published = &state{"published", withImages, func(g *guest) {
	g.run("systemctl start holdfast-firewall\n" + manual.Read(g.t, "docs/guides/production.md").Find(g.t, "docker run"))
	g.run(`
		await prints listening docker logs gateway
		systemctl start holdfast-{edge,agent}
		await serving`)
}}

func imagesHoldTheRelease(g *guest) {
	g.run(`
		for name in holdfast holdfast-agent; do
			same "$(docker run --name $name $name version)" "$($name version)"
			docker cp $name:/usr/bin/$name - | tar -xO | cmp - /usr/bin/$name
			same "$(docker inspect --format '{{.Config.User}}' $name)" 65532:65532
			docker export $name | tar -tv >files
			prints '^drwx------ 65532/65532 .* data/$' cat files
			prints '^drwxrwxrwt .* tmp/$' cat files
			prints '^-rw-r--r-- .* etc/ssl/certs/ca-certificates.crt$' cat files
			prints "^-rw-r--r-- .* usr/share/doc/$name/$name-notices.txt$" cat files
		done
		docker run --rm --read-only --volume state:/data holdfast init --name agents.example.com:443`)
}

func processOneReloads(g *guest) {
	g.run(`
		process() { docker inspect --format '{{.State.Pid}} {{.RestartCount}}' gateway; }
		before=$(process)
		prints '^NSpid:.*\s1$' cat /proc/${before% *}/status
		hold hf connect acme-01 echo
		prints '"streams": *1' docker exec gateway holdfast reload --json
		echoes reloaded
		same "$(process)" "$before"`)
}

func publishedPortIsGuarded(backend string) func(*guest) {
	const holds = `
		await serving
		await guarded
		hf edges check fra1
		await holdfast firewall check --config /etc/holdfast/gateway.toml --backend $(cat backend)
		unbreached
	`
	return func(g *guest) {
		g.t.Log("without the rules, a stranger gets in")
		g.run(`
			systemctl stop holdfast-firewall
			nft delete table inet holdfast_7443
			knock stranger 198.51.100.2
			knock stranger '[2001:db8::2]'
			echo ` + backend + ` >backend
			printf '[firewall.apply]\nbackend = "%s"\n' $(cat backend) >>/etc/holdfast/gateway.toml
			systemctl start holdfast-firewall
			besiege` + holds)

		g.t.Log("Docker restarts")
		g.run("systemctl restart docker" + holds)

		g.t.Log("nftables flushes Docker's rules with ours, and Docker makes its own again")
		g.run(`
			systemctl stop siege
			systemctl reload nftables
			await dropped stranger 198.51.100.2
			systemctl start siege
			systemctl restart docker` + holds)

		g.t.Log("the machine boots")
		g.reboot()
		g.run(holds)
	}
}

func composeCarriesAStream(g *guest) {
	home := cache + "/compose-" + composeVersion
	if _, err := os.Stat(home + "/bin/docker-compose"); err != nil {
		build(g.t, "micromamba", "create", "-q", "-y", "-p", home, "-c", "conda-forge", "docker-compose="+composeVersion)
	}
	g.put("/usr/local/lib/docker/cli-plugins", home+"/bin/docker-compose")
	g.put("/root/deploy", checkout+"/deploy/compose.yaml")
	g.t.Log("no image can be pulled, so Debian's BusyBox stands in for the one under holdfast-shell")
	g.run(`
		install -D -t busybox/bin /bin/busybox
		install -D -t busybox/etc /etc/passwd
		chroot busybox /bin/busybox --install -s /bin
		tar -C busybox -c . | docker import - "$(grep -o 'busybox:[0-9.]*' deploy/Dockerfile)"
		deploy/images dist holdfast-shell`)
	const functions = `
		compose() { docker compose -f deploy/compose.yaml "$@"; }
		inside() { docker exec --interactive "holdfast-$1-1" "${@:2}"; }
		online() { prints 'acme-01.*online' inside gateway holdfast agents list; }
	`
	g.run(functions + `
		compose up --detach
		await online
		hold compose exec -T gateway holdfast connect acme-01 echo`)

	g.t.Log("the stream outlasts each edge, and a reload of the agent")
	g.run(functions + `
		for edge in edge1 edge2; do
			docker kill holdfast-$edge-1
			echoes without-$edge
			docker start holdfast-$edge-1
		done
		inside agent holdfast-agent reload
		echoes reloaded`)

	g.t.Log("a second start keeps the installation")
	g.run(functions + `
		pin=$(inside gateway holdfast pin)
		compose down
		compose up --detach
		await online
		same "$(inside gateway holdfast pin)" "$pin"`)
}
