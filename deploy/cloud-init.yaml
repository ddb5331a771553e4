#cloud-config
# For a Debian or Ubuntu machine. Replace the names, the URL and the three secrets from "sandbar keygen".
# Any program on the machine may read user data; sandboxes cannot, since their gate refuses that address.
write_files:
  - path: /etc/sandbar/config.yaml
    content: |
      name: fra-1
      region: fra
      jurisdiction: eu
      data: /var/lib/sandbar/node
      listen: :443
      acme-domain: sandbar.example.com
      shutdown-delay: 30s
      peer-listen: :7071
      advertise: fra-1.example.com:7071
      join: [fra-1.example.com:7071, iad-1.example.com:7071, sin-1.example.com:7071]
      bootstrap: false # true on the first machine
      token-file: token
      cluster-key-file: cluster-key
      secrets-key-file: secrets-key
  - {path: /etc/sandbar/token, permissions: "0640", content: REPLACE}
  - {path: /etc/sandbar/cluster-key, permissions: "0640", content: REPLACE}
  - {path: /etc/sandbar/secrets-key, permissions: "0640", content: REPLACE}
package_update: true
packages: [curl]
runcmd:
  - |
    set -e
    curl --fail --location --output /var/tmp/sandbar.deb https://files.example.com/sandbar.deb
    echo "REPLACE-WITH-ITS-SHA256  /var/tmp/sandbar.deb" | sha256sum --check
    apt-get install --yes -o Dpkg::Options::=--force-confold /var/tmp/sandbar.deb
    chgrp sandbar /etc/sandbar/*
    install -D /usr/share/sandbar/root.conf /etc/systemd/system/sandbar.service.d/root.conf -m 644
    sandbar setup
    systemctl daemon-reload
    systemctl enable --now sandbar
