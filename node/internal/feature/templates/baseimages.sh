# The settings are those of dockerfile.sh. If an image is missing, the build says so, unless its target does not need it.
export CONTAINERS_REGISTRIES_CONF=/workspace/registries.conf _CONTAINERS_USERNS_CONFIGURED=done
for image; do buildah --storage-driver vfs pull -- "$image"; done
