# For nfpm, which deploy/dist runs in a directory of staged files.
name: holdfast
description: Gateway and edge that keep agents connected to their control plane
version: ${VERSION}
arch: ${GOARCH}
maintainer: The Holdfast project
license: Apache-2.0
section: net
recommends: [ca-certificates, nftables]
rpm: {buildhost: reproducible} # in place of the builder's own name
overrides:
  deb: {depends: [passwd]}
  rpm: {depends: [/usr/sbin/useradd]}
scripts: {preinstall: preinstall, postinstall: postinstall, preremove: preremove}
contents:
  - {src: holdfast, dst: /usr/bin/holdfast}
  - {src: deploy/systemd/holdfast-gateway.service, dst: /usr/lib/systemd/system/}
  - {src: deploy/systemd/holdfast-firewall.service, dst: /usr/lib/systemd/system/}
  - {src: deploy/systemd/holdfast-edge.service, dst: /usr/lib/systemd/system/}
  - {src: deploy/systemd/holdfast-witness.service, dst: /usr/lib/systemd/system/}
  - {src: deploy/config/edge.toml, dst: /etc/holdfast/edge.toml, type: config|noreplace}
  - {src: deploy/config/witness.toml, dst: /etc/holdfast/witness.toml, type: config|noreplace}
  - src: deploy/config/gateway.toml
    dst: /etc/holdfast/gateway.toml
    type: config|noreplace
    file_info: {mode: 0640, group: holdfast} # a webhook's URL may be a secret
  - {src: completion, dst: /usr/share/bash-completion/completions/holdfast}
  - {dst: /usr/share/doc/holdfast, type: dir} # or rpm would leave it behind
  - {src: LICENSE, dst: /usr/share/doc/holdfast/copyright}
  - {src: holdfast-notices.txt, dst: /usr/share/doc/holdfast/}
  # Laid out as in the source, so that the manual's links hold.
  - {src: "*.md", dst: /usr/share/doc/holdfast/}
  - {src: docs, dst: /usr/share/doc/holdfast/docs, type: tree}
