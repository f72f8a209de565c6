#!/usr/bin/env bash
# Makes FOLDER/bin/python an aarch64 Python, run by qemu-user, that has graphc's requirements and those of its tests.
# It needs Debian 12 or later, and no root: the packages come from apt's and pip's sources and are unpacked in FOLDER.
#   tools/aarch64.sh FOLDER PYTHON
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
host_python=$2
checkout=$(realpath "$(dirname "$0")/..")

# unpack ARCHITECTURE PACKAGE...: these and all that they depend on, in $folder/ARCHITECTURE.
unpack() {
    local state=$folder/apt
    rm -rf "$state" "${folder:?}/$1"
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "APT::Sandbox::User=$(id -un)"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o Debug::NoLocking=1)
    "${apt[@]}" update || echo "Some of apt's sources did not answer. Going on with the rest." >&2
    "${apt[@]}" install --yes --download-only --no-install-recommends "${@:2}"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$folder/$1"; done
    rm -rf "$state"
}

host=$(dpkg --print-architecture)
[ "$host" != arm64 ] || { echo "This machine is aarch64: run make test." >&2; exit 1; }
unpack "$host" qemu-user-static
unpack arm64 python3 libstdc++6 libgomp1
root=$folder/arm64
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

# LLVM learns the CPU from this file, and qemu would otherwise show it the host's.
mkdir -p "$root/proc" "$folder/bin"
cat >"$root/proc/cpuinfo" <<END
processor	: 0
Features	: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer	: 0x41
CPU architecture: 8
CPU variant	: 0x4
CPU part	: 0xd0c
END

# The script passes itself off as the interpreter, so that the processes that tests start are emulated too.
echo "home = $root/usr/bin" >"$folder/pyvenv.cfg"
cat >"$folder/bin/python" <<END
#!/bin/sh
exec "$folder/$host/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
END
chmod +x "$folder/bin/python"

read -r version glibc < <("$folder/bin/python" -c \
    'import os, sysconfig; print(sysconfig.get_python_version(), os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])')
platforms=(--platform manylinux2014_aarch64)
for minor in $(seq 17 "$glibc"); do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
rm -rf "${folder:?}/lib"
(cd "$checkout" && "$host_python" -m tools.requirements) >"$folder/requirements.txt"
"$host_python" -m pip install --quiet --disable-pip-version-check --only-binary :all: "${platforms[@]}" \
    --python-version "$version" --target "$folder/lib/python$version/site-packages" -r "$folder/requirements.txt"
