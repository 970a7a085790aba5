#!/bin/sh
# Builds the project's Dockerfile into seedlet.tar and pause.tar in the current folder. Takes the project's folder.
# No registry is asked: each base image has a stand-in under its name.
set -eu
project=$1
export BUILDAH_ISOLATION=chroot
build() { buildah --root "$PWD/images" --runroot "$PWD/running" --storage-driver vfs "$@"; }
rm -rf images running seedlet.tar pause.tar

# Takes the image's name, and then the options of mmdebstrap.
stand_in() {
    name=$1
    shift
    archive="${name%%:*}.tar"
    [ -e "$archive" ] || mmdebstrap "$@" bookworm "$archive"
    build from --name base scratch
    build add base "$archive" /
    build config --env PATH=/opt/rust/bin:/usr/local/bin:/usr/bin:/bin --env CARGO_HOME=/opt/cargo base
    build commit --rm base "docker.io/library/$name"
}
base() { sed -n "s/^FROM \($1:[^ ]*\).*/\1/p" "$project/Dockerfile"; }
stand_in "$(base rust)" --variant=minbase --include=ca-certificates,gcc,libc6-dev,make
stand_in "$(base debian)" --variant=extract --include=coreutils,libgcc-s1

# The stand-in for Rust has this machine's toolchain, and the crates on disk.
mkdir -p cargo
cargo vendor --quiet --locked --manifest-path "$project/Cargo.toml" cargo/crates
cat >cargo/config.toml <<'END'
source.crates-io.replace-with = "disk"
source.disk.directory = "/opt/cargo/crates"
net.offline = true
END
build build --pull=never --tag registry.example/seedlet:test \
    --volume "$(rustc --print sysroot):/opt/rust:ro" --volume "$PWD/cargo:/opt/cargo" "$project"
build push registry.example/seedlet:test docker-archive:seedlet.tar:registry.example/seedlet:test

build from --name pause "docker.io/library/$(base debian)"
build config --entrypoint '["sleep", "infinity"]' --user 65535 pause
build commit --rm pause docker-archive:pause.tar:registry.example/pause:test
rm -rf images running
