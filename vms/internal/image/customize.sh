#!/bin/sh
# Finishes a template. mmdebstrap runs it with the root directory, the architecture, and whether it needs a kernel.
set -eu
root=$1

chroot "$root" useradd --create-home --uid 1000 --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
chmod 440 "$root/etc/sudoers.d/user"
chroot "$root" install -d -o user -g user /workspace
ln -sf python3 "$root/usr/bin/python"
# The system is the sandbox's own, so pip may change it.
rm -f "$root"/usr/lib/python3*/EXTERNALLY-MANAGED
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' >"$root/etc/hosts"
# A login shell replaces the search path that the agent gave it.
echo 'PATH="$HOME/.local/bin:/.sandbar/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"' >"$root/etc/profile.d/sandbar.sh"
chmod -R 755 "$root/usr/local/bin"
chown -R 0:0 "$root/usr/local/bin"
# Otherwise each sandbox's first chart would wait for a list of fonts.
if [ -d "$root/usr/lib/python3/dist-packages/matplotlib" ]; then
	chroot "$root" env -i MPLCONFIGDIR=/var/cache/matplotlib python3 -c 'import matplotlib.font_manager'
	chroot "$root" chown -R user:user /var/cache/matplotlib
fi

# The kernel is unpacked and not installed, which would bring in an initramfs and udev.
mkdir "$root/kernel"
$3 || exit 0
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
kernel=$(apt-cache depends "linux-image-cloud-$2" | awk '/Depends: linux-image/ { print $2; exit }')
cd "$root/tmp"
apt-get -o APT::Sandbox::User=root download "$kernel"
dpkg-deb --extract ./linux-image-*.deb "$root/kernel"
rm ./linux-image-*.deb

if [ -e "$root/usr/sbin/dockerd" ]; then
	chroot "$root" usermod --append --groups docker user
	chroot "$root" update-alternatives --quiet --set iptables /usr/sbin/iptables-legacy
	mkdir -p "$root/usr/local/lib/docker/cli-plugins"
	ln -s /usr/local/bin/docker-compose "$root/usr/local/lib/docker/cli-plugins/"
	# The kernel loads what Docker asks of it.
	cp -a "$root/kernel/lib/modules" "$root/lib/"
	chroot "$root" depmod "$(ls "$root/lib/modules")"
fi
