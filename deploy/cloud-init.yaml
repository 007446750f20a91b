#cloud-config
# Makes an edge of a bare Debian or Ubuntu machine. Replace the four values
# between @ signs. None is a secret, but the origin is the gateway's address:
# whoever can read this machine's user data learns it.
#
#   ORIGIN, PIN       as "holdfast edges add" prints them
#   DEB_URL, SHA256   where you serve the holdfast deb, and its hash in SHA256SUMS

packages: [curl]

write_files:
  - path: /etc/holdfast/edge.toml
    content: |
      listen = ":443"
      admin = "127.0.0.1:9445"
      origin = ["@ORIGIN@"]
      pin = "@PIN@"

runcmd:
  - set -e
  - curl --fail --silent --show-error --location --retry 5 --output /run/holdfast.deb '@DEB_URL@'
  - echo '@SHA256@  /run/holdfast.deb' | sha256sum --check
  - dpkg --force-confold --install /run/holdfast.deb
  - systemctl enable --now holdfast-edge
