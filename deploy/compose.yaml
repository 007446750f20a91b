# A gateway, two edges and an agent on one machine, to try Holdfast out:
#   docker compose -f deploy/compose.yaml up --detach
#   docker compose -f deploy/compose.yaml exec gateway holdfast connect acme-01 echo
# It publishes no port. "down" keeps the keys and messages, and "down --volumes" deletes them.
name: holdfast

x-daemon: &daemon
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  depends_on:
    setup: {condition: service_completed_successfully}

x-edge: &edge
  <<: *daemon
  image: holdfast
  pull_policy: never # the gateway's service builds it
  command: edge --listen :8443 --origin 172.29.44.2:7443 --config /settings/edge.toml
  volumes: ["edge:/settings:ro"]

services:
  # Runs at each start, and takes the steps that are left.
  setup:
    image: holdfast-shell
    pull_policy: never
    build: {context: .., dockerfile: deploy/Dockerfile, target: shell}
    user: root # to give the volumes to the daemons' user
    network_mode: none
    volumes: ["gateway:/data", "edge:/edge", "agent:/agent"]
    command:
      - sh
      - -ec
      - |
        [ ! -e /edge/edge.toml ] || exit 0
        holdfast pin >/dev/null 2>&1 || holdfast init --name agents.test:8443 --origin 172.29.44.2:7443
        holdfast edges list | grep -qw edge1 || holdfast edges add edge1 172.29.44.3:8443
        holdfast edges list | grep -qw edge2 || holdfast edges add edge2 172.29.44.4:8443
        (umask 077; holdfast token acme-01 --ttl 24h >/agent/token)
        pin=$$(holdfast pin)
        chown -R 65532:65532 /data /agent
        echo "pin = '$$pin'" >/edge/edge.toml

  gateway:
    <<: *daemon
    image: holdfast
    pull_policy: never
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: gateway --listen :7443
    volumes: ["gateway:/data"]
    networks:
      default: {ipv4_address: 172.29.44.2}

  # Docker's DNS gives both edges' addresses for the name that agents dial.
  edge1:
    <<: *edge
    networks:
      default: {ipv4_address: 172.29.44.3, aliases: [agents.test]}
  edge2:
    <<: *edge
    networks:
      default: {ipv4_address: 172.29.44.4, aliases: [agents.test]}

  agent:
    <<: *daemon
    image: holdfast-agent
    pull_policy: never
    build: {context: .., dockerfile: deploy/Dockerfile, target: agent}
    command: agent --token-file /data/token --expose echo=echo:7000
    volumes: ["agent:/data"]

  # The customer's service, which sends back what it gets.
  echo:
    <<: *daemon
    image: holdfast-shell
    pull_policy: never
    command: nc -ll -p 7000 -e cat
    stop_signal: SIGKILL

networks:
  default:
    ipam:
      # The gateway knows its edges by address, so those are fixed, outside ip_range.
      config: [{subnet: 172.29.44.0/24, ip_range: 172.29.44.128/25}]

volumes:
  gateway:
  edge:
  agent:
