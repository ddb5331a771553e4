#!/bin/sh
# A first install starts nothing, since the node has yet to be told its cluster. An upgrade restarts one that runs.
set -e
getent passwd sandbar >/dev/null || useradd --system --user-group --home-dir /var/lib/sandbar/node --shell /usr/sbin/nologin sandbar
! getent group kvm >/dev/null || usermod --append --groups kvm sandbar
[ -e /var/lib/sandbar/node ] || install -d -o sandbar -g sandbar -m 700 /var/lib/sandbar/node
if [ -d /run/systemd/system ]; then
  /usr/lib/systemd/systemd-sysctl 60-sandbar.conf 2>/dev/null || true # a container may not
  systemctl daemon-reload
  systemctl try-restart sandbar
fi
