#!/usr/bin/env bash
# wheel.sh SDIST ARCHITECTURE FOLDER: a wheel for x86_64 or aarch64 with the probe inside.
# The probe uses nothing of Python's, and nothing newer than glibc 2.17, so one wheel serves every Python.
set -euo pipefail
sdist=$1 architecture=$2 folder=$3
compiler=$architecture-linux-gnu-gcc
[[ $architecture != $(uname -m) ]] || compiler=gcc
command -v "$compiler" > /dev/null || { echo "$compiler is missing; install gcc-${architecture/_/-}-linux-gnu" >&2; exit 2; }
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Python's own flags are for this machine, and may name its folders.
CC=$compiler LDSHARED="$compiler -shared" CFLAGS=-Wall SETUPTOOLS_EXT_SUFFIX=.so _PYTHON_HOST_PLATFORM=linux-$architecture \
    python -m pip wheel --quiet --no-cache-dir --no-deps --wheel-dir "$work" "$sdist"
# The probe is optional to the build, so this also shows that it compiled.
auditwheel show "$work"/*.whl 2>&1 | tr '\n' ' ' | grep -q "platform tag: *\"manylinux_2_17_$architecture\"" ||
    { echo "the wheel for $architecture has no probe for glibc 2.17" >&2; exit 1; }
name=$(python -m wheel tags --remove --python-tag py3 --abi-tag none \
    --platform-tag "manylinux_2_17_$architecture.manylinux2014_$architecture" "$work"/*.whl)
mv "$work/$name" "$folder"
