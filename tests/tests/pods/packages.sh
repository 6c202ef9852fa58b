#!/bin/sh
# Installs the Debian packages that real nodes need, if any is missing.
set -eu
set -- containerd runc containernetworking-plugins buildah busybox-static iptables iproute2 ca-certificates bsdutils
[ "$(dpkg-query --show --showformat='${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed')" = $# ] && exit
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "real nodes need root on Debian or Ubuntu, to install: $*" >&2
    exit 1
fi
apt-get update -qq
# Debian's containerd conflicts with Docker's, which apt must not take away in silence.
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove "$@"
