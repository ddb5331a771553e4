name: sandbar
version: ${VERSION}
arch: ${ARCH}
maintainer: The Sandbar project
section: admin
description: Runs untrusted code in named sandboxes that keep their files
overrides:
  deb:
    depends: [libc6 (>= 2.34), ca-certificates, passwd]
    suggests: [mmdebstrap, debian-archive-keyring, qemu-system]
  rpm:
    depends: [glibc >= 2.34, ca-certificates, shadow-utils]
contents:
  - {src: "${STAGE}/sandbar", dst: /usr/bin/sandbar, expand: true}
  - {src: "${STAGE}/sandbar-guest", dst: /usr/bin/sandbar-guest, expand: true}
  - {src: "${STAGE}/THIRD-PARTY-NOTICES", dst: /usr/share/doc/sandbar/THIRD-PARTY-NOTICES, expand: true}
  - {src: CHANGELOG.md, dst: /usr/share/doc/sandbar/CHANGELOG.md}
  - {src: docs, dst: /usr/share/doc/sandbar/manual, type: tree}
  - {src: deploy/monitoring, dst: /usr/share/sandbar/monitoring, type: tree}
  - {src: deploy/nginx.conf, dst: /usr/share/sandbar/nginx.conf}
  - {src: deploy/systemd/root.conf, dst: /usr/share/sandbar/root.conf}
  - {src: deploy/systemd/sandbar.service, dst: /usr/lib/systemd/system/sandbar.service}
  - {src: deploy/package/sysctl.conf, dst: /usr/lib/sysctl.d/60-sandbar.conf}
  - {src: deploy/package/config.yaml, dst: /etc/sandbar/config.yaml, type: config|noreplace}
  - {dst: /var/lib/sandbar/linux, type: dir}
scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
