#!/bin/sh
# Prints the manifest for krew. Usage: krew.sh <project URL> <version> <folder of the archives> <platform>...
set -eu
project=$1 version=$2 folder=$3
shift 3
cat <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: spokegate
spec:
  version: v$version
  homepage: $project
  shortDescription: Reach a fleet of clusters through one gateway
  description: |
    Signs in to a Spokegate gateway, and adds a context for each of your
    clusters. It also requests temporary access, opens exposed Services,
    searches the audit trail, and administers the hub.
  platforms:
YAML
for platform; do
    archive=spokegate-$version-$platform.tar.gz
    sum=$(sha256sum <"$folder/$archive")
    case $platform in *-x86_64) arch=amd64 ;; *) arch=arm64 ;; esac
    case $platform in windows-*) program=spokegate.exe ;; *) program=spokegate ;; esac
    cat <<YAML
    - selector:
        matchLabels: {os: ${platform%-*}, arch: $arch}
      uri: $project/releases/download/v$version/$archive
      sha256: "${sum%% *}"
      bin: $program
YAML
done
