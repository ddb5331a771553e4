image=$1 bundle=$2
shift 2
set -e
# Neither an overlay nor a container works on every driver's root. The sandbox is the build's isolation.
export BUILDAH_ISOLATION=chroot CONTAINERS_REGISTRIES_CONF=/workspace/registries.conf
cp "$SSL_CERT_FILE" "$bundle"
sed -i /ping_group_range/d /usr/share/containers/containers.conf # which only a container could set
buildah --storage-driver vfs build --format docker --file Dockerfile --tag built --identity-label=false \
	--security-opt seccomp=unconfined "$@" context
buildah --storage-driver vfs push --quiet --disable-compression built "oci:$image"
