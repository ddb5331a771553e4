image=$1 bundle=$2
shift 2
set -e
# Neither an overlay nor a container works on every driver's root. The sandbox is the build's isolation.
export BUILDAH_ISOLATION=chroot CONTAINERS_REGISTRIES_CONF=/workspace/registries.conf
# So it leaves out a layer's devices, as in a user namespace. gVisor can make none.
export _CONTAINERS_USERNS_CONFIGURED=done
cp "$SSL_CERT_FILE" "$bundle"
# RUN gets /dev read-only, which gVisor applies to each device that is not a mount of its own.
for device in null zero full random urandom; do mount --bind /dev/$device /dev/$device; done
buildah --storage-driver vfs build --pull=missing --format docker --file Dockerfile --tag built --identity-label=false \
	--security-opt seccomp=unconfined "$@" context
buildah --storage-driver vfs push --quiet --disable-compression built "oci:$image"
