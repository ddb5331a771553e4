image=$1 bundle=$2
shift 2
set -e
# Neither an overlay nor a container works on every driver's root. The sandbox is the build's isolation.
export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot CONTAINERS_REGISTRIES_CONF=/workspace/registries.conf
buildah build --format docker --file Dockerfile --tag built --identity-label=false --volume "$SSL_CERT_FILE:$bundle:ro" \
	--env "SSL_CERT_FILE=$bundle" --env "NODE_EXTRA_CA_CERTS=$bundle" --env "REQUESTS_CA_BUNDLE=$bundle" "$@" context
buildah push --quiet --disable-compression built "oci:$image"
