#!/bin/sh
# Unpacks a package and what the system lacks for it into the current folder.
# Takes the path of a program in it, and then the names that the package may have.
set -eu
program=$1
shift

# Lists of our own, since the system's may be old and only root can renew them.
mkdir -p apt/lists/partial apt/archives/partial tool
apt() { apt-get -qq -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o Debug::NoLocking=1 "$@"; }
apt update
for package in "$@"; do
    apt install --download-only --reinstall --no-install-recommends --yes "$package" && break
done
for archive in apt/archives/*.deb; do
    dpkg-deb --extract "$archive" .
done
rm -r apt
test -x "$program"

libraries=$(find "$PWD" -name 'lib*.so*' -exec dirname {} + | sort -u | paste -s -d :)
cat >"tool/${program##*/}" <<END
#!/bin/sh
LD_LIBRARY_PATH='$libraries' FONTCONFIG_PATH='$PWD/etc/fonts:/etc/fonts' XDG_DATA_HOME='$PWD/usr/share' \\
    exec '$PWD/$program' "\$@"
END
chmod +x tool/*
