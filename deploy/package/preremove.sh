#!/bin/sh
# dpkg says "remove", and rpm "0", unless this is an upgrade. The data and the user stay.
set -e
if { [ "$1" = remove ] || [ "$1" = 0 ]; } && [ -d /run/systemd/system ]; then
  systemctl disable --now sandbar
fi
