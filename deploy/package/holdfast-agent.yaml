# For nfpm, which deploy/dist runs in a directory of staged files.
name: holdfast-agent
description: Agent that keeps this host connected to its control plane
version: ${VERSION}
arch: ${GOARCH}
maintainer: The Holdfast project
license: Apache-2.0
section: net
rpm: {buildhost: reproducible} # in place of the builder's own name
overrides:
  deb: {depends: [passwd]}
  rpm: {depends: [/usr/sbin/useradd]}
scripts: {preinstall: preinstall, postinstall: postinstall, preremove: preremove}
contents:
  - {src: holdfast-agent, dst: /usr/bin/holdfast-agent}
  - {src: deploy/systemd/holdfast-agent.service, dst: /usr/lib/systemd/system/}
  - src: deploy/config/agent.toml
    dst: /etc/holdfast/agent.toml
    type: config|noreplace
    file_info: {mode: 0640, group: holdfast-agent} # it may hold a proxy's password
  - {src: completion, dst: /usr/share/bash-completion/completions/holdfast-agent}
  - {dst: /usr/share/doc/holdfast-agent, type: dir} # or rpm would leave it behind
  - {src: LICENSE, dst: /usr/share/doc/holdfast-agent/copyright}
  - {src: holdfast-agent-notices.txt, dst: /usr/share/doc/holdfast-agent/}
